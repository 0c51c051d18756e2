"""The quantized linears. A scale per tensor is fixed by calibration, so no call has to find it."""

from __future__ import annotations

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from runner.kernels import fp8_gemm
from runner.kernels.nvfp4 import reference as nvfp4

from ..common.cards import is_hopper, is_nvidia
from . import fp4

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
#: Room for activations larger than calibration saw. In a float format it costs almost nothing.
HEADROOM = 2.0


def has_fp8(device: torch.device) -> bool:
    return is_nvidia(device) and torch.cuda.get_device_capability(device) >= (8, 9)


class QuantizedLinear(nn.Module):
    #: Its name in a checkpoint, which begins with its precision.
    kind: ClassVar[str]
    #: The stored type of each buffer. A layer may also have a bf16 `bias`.
    types: ClassVar[dict[str, torch.dtype]]
    #: Whether the matmul runs on tensor cores of the layer's own precision.
    native: bool

    codes: Tensor
    weight_scale: Tensor
    input_scale: Tensor
    bias: Tensor | None

    def __init__(self, bias: Tensor | None = None, **buffers: Tensor) -> None:
        super().__init__()
        self.register_buffer("bias", None if bias is None else bias.detach())
        for name in self.types:
            self.register_buffer(name, buffers[name].contiguous())

    @classmethod
    def shapes(cls, outputs: int, inputs: int, rank: int) -> dict[str, tuple[int, ...]]:
        raise NotImplementedError


class Fp8Linear(QuantizedLinear):
    """E4M3 weights and activations with one scale each, and precise accumulation."""

    kind = "fp8"
    types: ClassVar = {"codes": FP8, "weight_scale": torch.float32, "input_scale": torch.float32}
    per_row = False

    def __init__(self, bias: Tensor | None = None, **buffers: Tensor) -> None:
        super().__init__(bias, **buffers)
        self.native = has_fp8(self.codes.device)
        #: Our GEMM is the faster one on Hopper. On other cards nobody has timed it.
        self.uses_ours = is_hopper(self.codes.device)

    @classmethod
    def shapes(cls, outputs: int, inputs: int, rank: int) -> dict[str, tuple[int, ...]]:
        return {"codes": (outputs, inputs), "weight_scale": (), "input_scale": ()}

    @classmethod
    def fit(cls, weight: Tensor, bias: Tensor | None, input_amax: Tensor) -> Fp8Linear:
        scale = _scale(weight, FP8_MAX)
        return cls(
            bias,
            codes=_to_fp8(weight, scale),
            weight_scale=scale,
            input_scale=_scale(input_amax, FP8_MAX / HEADROOM),
        )

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        scales = _row_scales(rows) if self.per_row else self.input_scale
        y = self.multiply(_to_fp8(rows, scales).contiguous(), scales)
        return y.to(x.dtype).unflatten(0, x.shape[:-1])

    def multiply(self, codes: Tensor, scales: Tensor) -> Tensor:
        """The layer's output for an input that is rounded already."""
        if self.native and self.uses_ours:
            return fp8_gemm(codes, self.codes, scales, self.weight_scale, bias=self.bias)
        by_column = self.weight_scale.t()
        if self.native:
            return torch._scaled_mm(
                codes, self.codes.T, scales, by_column, bias=self.bias, out_dtype=torch.bfloat16
            )
        y = linear(codes.float(), self.codes.float()) * scales * by_column
        return (y if self.bias is None else y + self.bias).bfloat16()

    def rounds_like(self, other: nn.Module) -> bool:
        """Whether both would round one input to the same codes."""
        if not isinstance(other, Fp8Linear) or other.per_row != self.per_row:
            return False
        return self.per_row or torch.equal(self.input_scale, other.input_scale)


class Fp8RowLinear(Fp8Linear):
    """A scale for each output channel, and one for each token, which is found in each call."""

    kind = "fp8_row"
    types: ClassVar = {"codes": FP8, "weight_scale": torch.float32}
    per_row = True

    @classmethod
    def shapes(cls, outputs: int, inputs: int, rank: int) -> dict[str, tuple[int, ...]]:
        return {"codes": (outputs, inputs), "weight_scale": (outputs, 1)}

    @classmethod
    def fit(cls, weight: Tensor, bias: Tensor | None, input_amax: Tensor) -> Fp8Linear:
        scales = _row_scales(weight)
        return cls(bias, codes=_to_fp8(weight, scales), weight_scale=scales)


class Nvfp4Linear(QuantizedLinear):
    """SVDQuant's linear: y = Q(x/λ) Q(R)ᵀ + (x/λ) (up · down)ᵀ, where W λ = up · down + R."""

    kind = "nvfp4"
    types: ClassVar = {
        "codes": torch.uint8,
        "block_scales": FP8,
        "weight_scale": torch.float32,
        "input_scale": torch.float32,
        "smoothing": torch.bfloat16,
        "down": torch.bfloat16,
        "up": torch.bfloat16,
    }

    block_scales: Tensor
    smoothing: Tensor
    down: Tensor
    up: Tensor

    def __init__(self, bias: Tensor | None = None, **buffers: Tensor) -> None:
        super().__init__(bias, **buffers)
        self.native = fp4.has_fp4(self.codes.device)

    @classmethod
    def shapes(cls, outputs: int, inputs: int, rank: int) -> dict[str, tuple[int, ...]]:
        codes, block_scales = nvfp4.packed_shapes((outputs, inputs), fp4.CONVENTION)
        return {
            "codes": codes,
            "block_scales": block_scales,
            "weight_scale": (),
            "input_scale": (),
            "smoothing": (inputs,),
            "down": (rank, inputs),
            "up": (outputs, rank),
        }

    @classmethod
    def fit(
        cls, weight: Tensor, bias: Tensor | None, input_amax: Tensor, smoothing: Tensor, rank: int
    ) -> Nvfp4Linear:
        smoothing = smoothing.bfloat16()
        smoothed = weight.float() * smoothing
        up, down = low_rank(smoothed, rank)
        # Taken from the rounded factors, so that their rounding is corrected too.
        residual = (smoothed - up.float() @ down.float()).bfloat16()
        largest = nvfp4.SCALE_MAX * nvfp4.CODE_MAX
        scale = _scale(residual, largest)
        codes, block_scales = fp4.pack(residual, scale)
        return cls(
            bias,
            codes=codes,
            block_scales=block_scales,
            weight_scale=scale,
            input_scale=_scale(input_amax / smoothing, largest / HEADROOM),
            smoothing=smoothing,
            down=down,
            up=up,
        )

    def forward(self, x: Tensor) -> Tensor:
        multiply = self._native if self.native else self._emulated
        return multiply(x.reshape(-1, x.shape[-1])).to(x.dtype).unflatten(0, x.shape[:-1])

    @property
    def output_scale(self) -> Tensor:
        return self.input_scale * self.weight_scale

    def branch(self) -> tuple[Tensor, Tensor]:
        """`down` for x itself, less `output_scale`, and `up`. Their rank is padded to 16 bytes."""
        divisors, spare = self.smoothing.float() * self.output_scale, -len(self.down) % 8
        down = pad((self.down / divisors).bfloat16(), (0, 0, 0, spare))
        return down, pad(self.up, (0, spare)) if spare else self.up

    def _native(self, x: Tensor) -> Tensor:
        smoothed = (x / self.smoothing).bfloat16()
        coarse = fp4.matmul(smoothed, self.input_scale, self.codes, self.block_scales)
        correction = linear(linear(smoothed, self.down), self.up, self.bias)
        return coarse.float() * self.output_scale + correction

    def _emulated(self, x: Tensor) -> Tensor:
        """Both terms in one bf16 matmul, whose result the tensor scales multiply."""
        rounded = self.smoothing, self.input_scale, self.codes, self.block_scales
        y = self.output_scale * fp4.emulated_matmul(x.bfloat16(), *rounded, *self.branch()).float()
        return y if self.bias is None else y + self.bias


KINDS: dict[str, type[QuantizedLinear]] = {
    layer.kind: layer for layer in (Fp8Linear, Fp8RowLinear, Nvfp4Linear)
}


def low_rank(matrix: Tensor, rank: int, iterations: int = 3) -> tuple[Tensor, Tensor]:
    """bf16 factors whose product is close to the best of that rank.

    This is subspace iteration as in `torch.svd_lowrank`, with a cheaper QR and without the final
    SVD, which only rotates the factors. It runs five times for each layer.
    """
    # A branch of nearly full rank would be the whole layer in bf16 under a 4-bit name.
    rank = min(rank, min(matrix.shape) // 8)
    generator = torch.Generator(matrix.device).manual_seed(0)
    down = torch.randn(rank, matrix.shape[1], generator=generator, device=matrix.device)
    for _ in range(iterations):
        up = _orthonormal(matrix @ down.T)
        down = up.T @ matrix
    return up.bfloat16(), down.bfloat16()


def _orthonormal(columns: Tensor) -> Tensor:
    """Cholesky QR, which is mostly matmul and so suits a GPU. Dependent columns shrink to zero."""
    columns = columns.double()
    gram = columns.T @ columns
    gram.diagonal().add_(gram.trace() * 1e-12 + 1e-100)
    factor = torch.linalg.cholesky_ex(gram, upper=True).L
    return torch.linalg.solve_triangular(factor, columns, upper=True, left=False).float()


def _scale(values: Tensor, largest: float) -> Tensor:
    amax = values.detach().abs().amax().float()
    return torch.where(amax > 0, amax / largest, 1.0)


def _row_scales(matrix: Tensor) -> Tensor:
    return (matrix.detach().abs().amax(1, keepdim=True).float() / FP8_MAX).clamp(min=2.0**-100)


def _to_fp8(x: Tensor, scale: Tensor) -> Tensor:
    # The cast alone turns what is out of range into NaN.
    return (x.float() * scale.reciprocal()).clamp(-FP8_MAX, FP8_MAX).to(FP8)
