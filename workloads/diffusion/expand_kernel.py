"""NVFP4's values in bf16, for cards that emulate the FP4 matmul. Each takes one pass.

Both fill the first columns of a wider matrix, whose others are for the low-rank branch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from runner.kernels.nvfp4.rounding import larger, round_scale

#: Blocks of 16 values per program.
BLOCKS = 256


@triton.jit
def _decode(code: tl.tensor) -> tl.tensor:
    # E2M1's bits, placed in an fp16, read as 2⁻¹⁴ of their value, subnormals included.
    bits = ((code & 7) << 9) | ((code & 8) << 12)
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 16384.0


@triton.jit
def nvfp4_expand_weight(
    codes: tl.tensor,
    scales: tl.tensor,
    up: tl.tensor,
    out: tl.tensor,
    COLUMNS: tl.constexpr,
    RANK: tl.constexpr,
    RANK_ROOM: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    block = tl.program_id(1) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    inside, at = block < COLUMNS // 16, row * (COLUMNS // 16) + block
    pairs = tl.load(codes + at * 8 + tl.arange(0, 8)[None, :], inside).to(tl.int32)
    scale = tl.load(scales + at, inside).to(tl.float32)
    values = tl.interleave(_decode(pairs), _decode(pairs >> 4)) * scale
    out += row * (COLUMNS + RANK)
    tl.store(out + block * 16 + tl.arange(0, 16)[None, :], values.to(tl.bfloat16), inside)
    if tl.program_id(1) == 0:
        rank = tl.arange(0, RANK_ROOM)
        tl.store(out + COLUMNS + rank, tl.load(up + row * RANK + rank, rank < RANK), rank < RANK)


@triton.jit
def nvfp4_expand_input(
    x: tl.tensor,
    smoothing: tl.tensor,
    tensor_scale: tl.tensor,
    out: tl.tensor,
    COLUMNS: tl.constexpr,
    RANK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """The values that packing x / smoothing and expanding it would give."""
    row = tl.program_id(0).to(tl.int64)
    block = tl.program_id(1) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    column, inside = block * 16 + tl.arange(0, 16)[None, :], block < COLUMNS // 16
    values = tl.load(x + row * COLUMNS + column, inside, 0.0).to(tl.float32)
    # A quotient of two bf16 numbers is never so near a tie that the fast division would show.
    values /= tl.load(smoothing + column, inside, 1.0).to(tl.float32)
    values = values.to(tl.bfloat16).to(tl.float32)

    g, amax = tl.load(tensor_scale), tl.reduce(tl.abs(values), 1, larger)
    _, scale = round_scale(tl.where(amax == 0, 0.0, tl.div_rn(tl.div_rn(amax, 6.0), g)), 2.0**-6)
    values *= tl.div_rn(tl.div_rn(1.0, g), scale)[:, None]
    size = tl.minimum(tl.abs(values), 6.0)
    # Adding 2²² times the leading power of two leaves one bit of fraction, as E2M1 has.
    leading = tl.maximum(size, 1.0).to(tl.int32, bitcast=True) & 0x7F800000
    rounder = (leading + (22 << 23)).to(tl.float32, bitcast=True)
    size = ((size + rounder) - rounder) * scale[:, None]
    values = tl.where(values < 0, -size, size)
    tl.store(out + row * (COLUMNS + RANK) + column, values.to(tl.bfloat16), inside)


def weight(codes: Tensor, block_scales: Tensor, up: Tensor) -> Tensor:
    """[expanded weight | up]"""
    (rows, rank), columns = up.shape, 2 * codes.shape[1]
    out = up.new_empty(rows, columns + rank)
    with torch.cuda.device_of(out):
        nvfp4_expand_weight[rows, triton.cdiv(columns, 16 * BLOCKS)](
            *(codes.contiguous(), block_scales.contiguous(), up.contiguous() if rank else out, out),
            *(columns, rank, triton.next_power_of_2(max(rank, 1)), BLOCKS),
        )
    return out


def smoothed_input(x: Tensor, smoothing: Tensor, scale: Tensor, rank: int) -> Tensor:
    """[x / smoothing, as NVFP4 holds it | `rank` columns still to be written]"""
    rows, columns = x.shape
    out = x.new_empty(rows, columns + rank)
    with torch.cuda.device_of(out):
        nvfp4_expand_input[rows, triton.cdiv(columns, 16 * BLOCKS)](
            x, smoothing, scale, out, columns, rank, BLOCKS, enable_fp_fusion=False
        )
    return out
