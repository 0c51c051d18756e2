"""NVFP4's values in bf16, for cards that emulate the FP4 matmul. Each takes one pass.

Both fill the first columns of a wider matrix, whose others are for the low-rank branch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from runner.kernels.nvfp4.rounding import larger, round_scale

#: Values of a row, for one program.
PIECE = 2048
#: With one word for each thread, nothing passes through shared memory.
_WEIGHT_WARPS = 8
_SIGN_AND_CODE = tl.constexpr(-(1 << 31) | 7 << 22)


@triton.jit
def nvfp4_expand_weight(
    words: tl.tensor,
    scales: tl.tensor,
    up: tl.tensor,
    out: tl.tensor,
    COLUMNS: tl.constexpr,
    RANK: tl.constexpr,
    RANK_ROOM: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    """Each 32-bit word holds eight codes, which make one thread's store of 16 bytes."""
    row = tl.program_id(0).to(tl.int64)
    word = tl.program_id(1) * (PIECE // 8) + tl.arange(0, PIECE // 8)[:, None]
    inside, place = word < COLUMNS // 8, tl.arange(0, 8)[None, :]
    code = tl.load(words + row * (COLUMNS // 8) + word, inside) << (28 - 4 * place)
    scale = tl.load(scales + row * (COLUMNS // 16) + word // 2, inside).to(tl.float32)
    # E2M1's bits, placed in an fp32, read as 2⁻¹²⁶ of their value, subnormals included.
    tiny = ((code >> 6) & _SIGN_AND_CODE).to(tl.float32, bitcast=True)
    out += row * (COLUMNS + RANK)
    tl.store(out + word * 8 + place, (tiny * 2.0**126 * scale).to(tl.bfloat16), inside)
    if tl.program_id(1) == 0:
        rank = tl.arange(0, RANK_ROOM)
        tl.store(out + COLUMNS + rank, tl.load(up + row * RANK + rank, rank < RANK), rank < RANK)


@triton.jit
def as_nvfp4_holds(quotients: tl.tensor, g: tl.tensor) -> tl.tensor:
    """What packing x / smoothing with the tensor scale g, and expanding it, would give.

    The quotients may be a few ulps off: one of two bf16 numbers is never that near a tie. The only
    products that feed a sum are exact, so fused multiply-adds change nothing.
    """
    values = quotients.to(tl.bfloat16).to(tl.float32).reshape(quotients.shape[0] // 16, 16)
    amax = tl.reduce(tl.abs(values), 1, larger)
    _, scale = round_scale(tl.where(amax == 0, 0.0, tl.div_rn(tl.div_rn(amax, 6.0), g)), 2.0**-6)
    values = tl.clamp(values * tl.div_rn(tl.div_rn(1.0, g), scale)[:, None], -6.0, 6.0)
    # Adding 1.5 × 2²² times the leading power of two leaves one bit of fraction, as E2M1 has.
    leading = tl.maximum(tl.abs(values), 1.0).to(tl.int32, bitcast=True) & 0x7F800000
    rounder = leading.to(tl.float32, bitcast=True) * (1.5 * 2**22)
    values = ((values + rounder) - rounder) * scale[:, None]
    return values.reshape(quotients.shape[0]).to(tl.bfloat16)


@triton.jit
def nvfp4_expand_input(
    x: tl.tensor,
    smoothing: tl.tensor,
    tensor_scale: tl.tensor,
    out: tl.tensor,
    COLUMNS: tl.constexpr,
    RANK: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    inside = column < COLUMNS
    values = tl.load(x + row * COLUMNS + column, inside, 0.0).to(tl.float32)
    values /= tl.load(smoothing + column, inside, 1.0).to(tl.float32)
    values = as_nvfp4_holds(values, tl.load(tensor_scale))
    tl.store(out + row * (COLUMNS + RANK) + column, values, inside)


def weight(codes: Tensor, block_scales: Tensor, up: Tensor) -> Tensor:
    """[expanded weight | up]"""
    (rows, rank), columns = up.shape, 2 * codes.shape[1]
    words, out = codes.contiguous().view(torch.int32), up.new_empty(rows, columns + rank)
    with torch.cuda.device_of(out):
        nvfp4_expand_weight[rows, triton.cdiv(columns, PIECE)](
            *(words, block_scales.contiguous(), up.contiguous() if rank else out, out),
            *(columns, rank, triton.next_power_of_2(max(rank, 1)), PIECE),
            num_warps=_WEIGHT_WARPS,
        )
    return out


def smoothed_input(x: Tensor, smoothing: Tensor, scale: Tensor, rank: int) -> Tensor:
    """[x / smoothing, as NVFP4 holds it | `rank` columns still to be written]"""
    rows, columns = x.shape
    out = x.new_empty(rows, columns + rank)
    with torch.cuda.device_of(out):
        nvfp4_expand_input[rows, triton.cdiv(columns, PIECE)](
            x, smoothing, scale, out, columns, rank, PIECE
        )
    return out
