"""Linear layers with quantized weights. Without tensor cores for a format, torch emulates it."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from runner.kernels.arguments import capability_of
from runner.kernels.fp8.gemm import fp8_gemm
from runner.kernels.fp8.quantize import quantize_fp8

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
#: Room for activations larger than calibration saw. In a float format it costs almost nothing.
HEADROOM = 2.0


def has_fp8(device: torch.device) -> bool:
    return capability_of(device) >= (8, 9)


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

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> QuantizedLinear:
        """`model.to(dtype)` would round the scales, and widen the codes."""

        def keeping_type(tensor: Tensor) -> Tensor:
            probe = fn(tensor.new_empty(0))
            return fn(tensor) if probe.dtype == tensor.dtype else tensor.to(probe.device)

        super()._apply(keeping_type, recurse)
        return self


class Fp8Linear(QuantizedLinear):
    """E4M3, with precise accumulation. Calibration fixes the input's one scale."""

    kind = "fp8"
    types: ClassVar = {"codes": FP8, "weight_scale": torch.float32, "input_scale": torch.float32}
    per_row = False

    def __init__(self, bias: Tensor | None = None, **buffers: Tensor) -> None:
        super().__init__(bias, **buffers)
        self._choose_kernels()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> QuantizedLinear:
        super()._apply(fn, recurse)
        self._choose_kernels()
        return self

    def _choose_kernels(self) -> None:
        self.native = has_fp8(self.codes.device)
        #: Our GEMM is the faster one on Hopper. On other cards nobody has timed it.
        self.uses_ours = capability_of(self.codes.device)[0] == 9

    @classmethod
    def shapes(cls, outputs: int, inputs: int, rank: int) -> dict[str, tuple[int, ...]]:
        return {"codes": (outputs, inputs), "weight_scale": (), "input_scale": ()}

    @classmethod
    def fit(cls, weight: Tensor, bias: Tensor | None, input_amax: Tensor) -> Fp8Linear:
        scale = scale_of(weight, FP8_MAX)
        return cls(
            bias,
            codes=to_fp8(weight, scale),
            weight_scale=scale,
            input_scale=scale_of(input_amax, FP8_MAX / HEADROOM),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(*self.rounded(x)).to(x.dtype).view(*x.shape[:-1], len(self.codes))

    def rounded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """An input's codes and scales."""
        rows = x.reshape(-1, x.shape[-1])
        if self.per_row and self.native and not torch.compiler.is_compiling():
            return quantize_fp8(rows.contiguous(), "row")
        # A compiler fuses these steps into what comes before.
        scales = row_scales(rows) if self.per_row else self.input_scale
        return to_fp8(rows, scales).contiguous(), scales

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
    def fit(cls, weight: Tensor, bias: Tensor | None, input_amax: object = None) -> Fp8Linear:
        scales = row_scales(weight)
        return cls(bias, codes=to_fp8(weight, scales), weight_scale=scales)


def scale_of(values: Tensor, largest: float) -> Tensor:
    amax = values.detach().abs().amax().float()
    return torch.where(amax > 0, amax / largest, 1.0)


def row_scales(matrix: Tensor) -> Tensor:
    return (matrix.detach().abs().amax(1, keepdim=True).float() / FP8_MAX).clamp(min=2.0**-100)


def to_fp8(x: Tensor, scale: Tensor) -> Tensor:
    # The cast alone turns what is out of range into NaN.
    return (x.float() * scale.reciprocal()).clamp(-FP8_MAX, FP8_MAX).to(FP8)
