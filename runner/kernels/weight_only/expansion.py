"""Expands a whole weight to bf16 in one pass, for a product with many rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

#: Values of a row, for one program.
PIECE = 2048
_SIGN_AND_CODE = tl.constexpr(-(1 << 31) | 7 << 22)


@triton.jit
def expand_nvfp4(
    words: tl.tensor,
    blocks: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    COLUMNS: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    word = tl.program_id(1) * (PIECE // 8) + tl.arange(0, PIECE // 8)[:, None]
    inside, place = word < COLUMNS // 8, tl.arange(0, 8)[None, :]
    # The even value of a byte is in its high half.
    code = tl.load(words + row * (COLUMNS // 8) + word, inside) << (28 - 4 * (place ^ 1))
    tile = row // 128 * tl.cdiv(COLUMNS, 64) + word // 8
    at = tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + word // 2 % 4
    factor = tl.load(blocks + at, inside).to(tl.float32) * tl.load(scale)
    # E2M1's bits, placed in an fp32, read as 2⁻¹²⁶ of their value, subnormals included.
    values = ((code >> 6) & _SIGN_AND_CODE).to(tl.float32, bitcast=True) * 2.0**126
    tl.store(out + row * COLUMNS + word * 8 + place, values * factor, inside)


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


def expanded(codes: Tensor, blocks: Tensor | None, scales: Tensor, dtype: torch.dtype) -> Tensor:
    rows, columns = len(codes), codes.shape[1] * (1 if blocks is None else 2)
    out, grid = codes.new_empty(rows, columns, dtype=dtype), (rows, triton.cdiv(columns, PIECE))
    with torch.cuda.device_of(out):
        if blocks is None:
            expand_fp8[grid](codes, scales, out, int(scales.numel() > 1), columns, PIECE)
        else:
            words = codes.view(torch.int32)
            expand_nvfp4[grid](words, blocks, scales, out, columns, PIECE, num_warps=8)
    return out
