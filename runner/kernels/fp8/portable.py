"""The GEMM in Triton, for any GPU with FP8 tensor cores and any shape."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from runner.kernels.arguments import on_device
from runner.kernels.fp8.recipe import Launch, Recipe, scale_strides

#: Tiles run down bands of this many rows, so that those in flight share their operands in L2.
BAND = 8
#: Tile M, N and K, warps and stages, largest first. The first has no registers left to promote.
TILINGS = [
    (128, 256, 128, 8, 3),
    (128, 128, 128, 8, 4),
    (128, 128, 64, 8, 4),
    (64, 128, 128, 4, 4),
    (64, 64, 128, 4, 4),
    (64, 32, 128, 4, 4),
]


# Neither a new M nor the layout of the scales may compile it again.
@triton.jit(
    do_not_specialize=["m", "x_row", "x_step", "w_row", "w_step", "has_w_scales"],
    do_not_specialize_on_alignment=["x_scales", "w_scales", "bias"],
)
def fp8_gemm_portable(  # type: ignore[no-untyped-def]
    x,
    w,
    x_scales,
    w_scales,
    bias,
    out,
    m,
    n,
    x_row,
    x_step,
    w_row,
    w_step,
    has_w_scales,
    K: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    BAND: tl.constexpr,
    SCALING: tl.constexpr,
    FAST: tl.constexpr,
    BIAS: tl.constexpr,
):
    per_band = BAND * tl.cdiv(n, TILE_N)
    top = tl.program_id(0) // per_band * BAND
    place = tl.program_id(0) % per_band
    height = min(BAND, tl.cdiv(m, TILE_M) - top)
    # In 64 bits, as a matrix may have more than 2³¹ elements.
    rows = (top + place % height).to(tl.int64) * TILE_M + tl.arange(0, TILE_M)
    columns = (place // height).to(tl.int64) * TILE_N + tl.arange(0, TILE_N)
    depths = tl.arange(0, TILE_K)
    # Rows past the edge wrap around in place of a mask. Their sums are never stored.
    x_tile = x + (rows % m)[:, None] * K + depths[None, :]
    w_tile = w + (columns % n)[None, :] * K + depths[:, None]
    x_scales += rows % m * x_row
    w_scales += (columns % n // 128 if SCALING == "block" else columns % n) * w_row

    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, K, TILE_K):
        if K % TILE_K == 0:
            a, b = tl.load(x_tile), tl.load(w_tile)
        else:
            a = tl.load(x_tile, mask=depths[None, :] < K - start, other=0.0)
            b = tl.load(w_tile, mask=depths[:, None] < K - start, other=0.0)
        if SCALING == "block":
            x_factors = tl.load(x_scales + start // 128 * x_step)
            w_factors = tl.load(w_scales + start // 128 * w_step)
            sums += tl.dot(a, b) * (x_factors[:, None] * w_factors[None, :])
        else:
            # Only Hopper heeds `max_num_imprecise_acc`, so the promotion is spelled out. The
            # compiler would fold a plain `dot + sums` back into the accumulator, but an fma stays.
            sums = tl.dot(a, b, sums) if FAST else tl.fma(tl.dot(a, b), 1.0, sums)
        x_tile += TILE_K
        w_tile += TILE_K

    if SCALING != "block":
        w_factors = tl.where(has_w_scales != 0, tl.load(w_scales), 1.0)
        sums = sums * tl.load(x_scales)[:, None] * w_factors[None, :]
    if BIAS:
        sums += tl.load(bias + columns % n).to(tl.float32)[None, :]
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(out + rows[:, None] * n + columns[None, :], sums.to(tl.bfloat16), mask=inside)


@dataclass(frozen=True)
class Kernel:
    """One tiling. Precise accumulation promotes once per `tile_k`, so that is 128 at most."""

    recipe: Recipe
    n: int
    k: int
    tile_m: int
    tile_n: int
    tile_k: int
    warps: int
    stages: int

    name = "fp8_gemm_portable"

    @property
    def label(self) -> str:
        tile = f"{self.tile_m}x{self.tile_n}x{self.tile_k}"
        return f"portable {tile} warps={self.warps} stages={self.stages}"

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.tile_m + self.tile_n) * self.tile_k

    @property
    def variant(self) -> Kernel:
        return self

    def build(self) -> None:
        """Triton compiles for the current device, and has its own cache."""

    def load(self, device: int) -> Any:
        types = [torch.float8_e4m3fn] * 2 + [torch.float32] * 2 + [torch.bfloat16] * 2
        with torch.cuda.device(device):
            compiled = fp8_gemm_portable.warmup(
                *types, 2, self.n, *[0] * 5, grid=(1,), **self._constants()
            )

            compiled._init_handles()  # Or Triton would load it at its first launch.
        return compiled

    def upcasts(self) -> bool:
        """Triton widens the operands on a card that it has no FP8 path for, such as a GB10."""
        return not multiplies_in_fp8(self.load(torch.cuda.current_device()).asm["ptx"])

    def prepare(self, x_scales: Tensor, w_scales: Tensor | None) -> Launch:
        return self

    def __call__(
        self,
        x8: Tensor,
        w8: Tensor,
        x_scales: Tensor,
        w_scales: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        m, scaling = len(x8), self.recipe.scaling
        out = x8.new_empty((m, self.n), dtype=torch.bfloat16)
        with on_device(out.get_device()):
            fp8_gemm_portable[(self.tiles(m),)](
                *(x8, w8, x_scales, x_scales if w_scales is None else w_scales),
                *(out if bias is None else bias, out, m, self.n),
                *(*scale_strides(scaling, x_scales), *scale_strides(scaling, w_scales)),
                int(w_scales is not None),
                **self._constants(),
            )
        return out

    def tiles(self, m: int) -> int:
        return triton.cdiv(m, self.tile_m) * triton.cdiv(self.n, self.tile_n)

    def _constants(self) -> dict[str, Any]:
        return {
            "K": self.k,
            "TILE_M": self.tile_m,
            "TILE_N": self.tile_n,
            "TILE_K": self.tile_k,
            "BAND": BAND,
            "SCALING": self.recipe.scaling.value,
            "FAST": self.recipe.fast,
            "BIAS": self.recipe.bias,
            "num_warps": self.warps,
            "num_stages": self.stages,
        }


def multiplies_in_fp8(ptx: str) -> bool:
    return re.search(r"mma\S*\.(e4m3|kind::f8f6f4)", ptx) is not None


def fitting(recipe: Recipe, n: int, k: int, shared_limit: int) -> list[Kernel]:
    every = [Kernel(recipe, n, k, *tiling) for tiling in TILINGS[0 if recipe.fast else 1 :]]
    return [kernel for kernel in every if kernel.shared_bytes <= shared_limit]


def preferred(kernels: Iterable[Kernel], m: int, sms: int) -> list[Kernel]:
    """First the largest tilings that keep most SMs busy, then the others from the smallest up."""

    def rank(kernel: Kernel) -> tuple[bool, int]:
        suits = kernel.tile_m < 2 * m and 2 * kernel.tiles(m) > sms
        size = kernel.tile_m * kernel.tile_n * kernel.tile_k
        return not suits, -size if suits else size

    return sorted(kernels, key=rank)
