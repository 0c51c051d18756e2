"""Expands a whole weight to bf16 in one pass, for a product with many rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from runner.kernels.weight_only.kernel import Weight

#: FP8 values of a row, for one program.
PIECE = 2048
_SIGN_AND_CODE = tl.constexpr(-(1 << 31) | 7 << 22)


@triton.jit
def expand_nvfp4(
    halves: tl.tensor, scales: tl.tensor, out: tl.tensor, n: int, K: tl.constexpr
) -> None:
    """A program takes half of one of arrangement.py's pieces, as expand.cuh does."""
    tile, half = tl.program_id(1).to(tl.int64), tl.program_id(0)
    at, place = halves + (tile * tl.num_programs(0) + half) * 576, tl.arange(0, 512)
    word, two = tl.load(at + place), tl.load(at + 512 + place // 16 * 2 + place % 4 // 2)
    two = tl.where(place % 2 == 0, two, two >> 8 & 0x00FFFFFF | two << 24)
    factors = two & 0x0FF00FF0 | 0x70007000
    upper, lower = factors << 16, factors >> 16 << 16
    last = (word >> 10 & 0x001B001B) * 0x4108
    values = tl.join(
        tl.join(_pair(word, upper), _pair(word << 3, lower)),
        tl.join(_pair(word << 6, upper), _pair(last, lower)),
    )
    values = values.reshape(4, 8, 4, 4, 2, 2, 2).permute(0, 5, 1, 3, 6, 2, 4).reshape(64, 64)
    row, column = tile * 64 + tl.arange(0, 64)[:, None], half * 64 + tl.arange(0, 64)[None, :]
    scale = tl.load(scales + row, row < n) * 256
    tl.store(out + row * K + column, values * scale, (row < n) & (column < K))


@triton.jit
def _pair(bits: tl.tensor, factor: tl.tensor) -> tl.tensor:
    codes = (tl.join(bits << 16, bits) & _SIGN_AND_CODE).to(tl.float32, bitcast=True)
    return codes * factor.to(tl.float32, bitcast=True)[:, None]


@triton.jit
def expand_fp8(
    codes: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    SCALE_STRIDE: tl.constexpr,
    COLUMNS: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    values = tl.load(codes + row * COLUMNS + column, column < COLUMNS).to(tl.float32)
    values *= tl.load(scales + row * SCALE_STRIDE)
    tl.store(out + row * COLUMNS + column, values, column < COLUMNS)


def expanded(weight: Weight, k: int, dtype: torch.dtype) -> Tensor:
    codes, scales, n = weight.codes, weight.scales, weight.rows
    out = codes.new_empty(n, k, dtype=dtype)
    with torch.cuda.device_of(out):
        if weight.is_fp4:
            expand_nvfp4[2 * codes.shape[1], len(codes)](codes, scales, out, n, k)
        else:
            expand_fp8[n, triton.cdiv(k, PIECE)](
                codes, scales, out, int(scales.numel() > 1), k, PIECE
            )
    return out
