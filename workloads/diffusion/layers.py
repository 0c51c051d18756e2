"""SVDQuant's NVFP4 linear, and the kinds of linear that a checkpoint may hold."""

from __future__ import annotations

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from runner.kernels.linears import FP8, HEADROOM, Fp8Linear, Fp8RowLinear, QuantizedLinear, scale_of
from runner.kernels.nvfp4 import reference as nvfp4

from . import fp4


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
        scale = scale_of(residual, largest)
        codes, block_scales = fp4.pack(residual, scale)
        return cls(
            bias,
            codes=codes,
            block_scales=block_scales,
            weight_scale=scale,
            input_scale=scale_of(input_amax / smoothing, largest / HEADROOM),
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
