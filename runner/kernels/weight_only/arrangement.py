"""An NVFP4 weight in the order in which the kernels' threads expand it.

It is int32, as [tiles of 64 rows, steps of 128 values, 2 halves, 576]. A half has four words of
codes for each of 128 threads, and then two words of block scales for each four threads.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from runner.kernels.arguments import check_matrix, check_scale
from runner.kernels.nvfp4 import reference
from runner.kernels.weight_only.plan import STEP, TILE

WORDS, _CODE_WORDS = 576, 512
#: Where each half of a word has the four bits of its four codes, from the sign down.
_PLACES = ((15, 8, 7, 6), (12, 5, 4, 3), (9, 2, 1, 0), (11, 10, 14, 13))
#: A block scale times this, in bf16, has bits 11 to 4 of its own. The others are these.
_GAIN, _OWN_BITS, _OTHER_BITS = 2.0**118, 0x0FF00FF0, 0x70007000


def nvfp4_arrange(codes: Tensor, block_scales: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Lay out what `nvfp4_pack` returns for `weight_only_gemm`, as `(codes, scales)`."""
    check_matrix("codes", codes, torch.uint8)
    check_matrix("block_scales", block_scales, torch.float8_e4m3fn)
    check_scale(scale)
    n, k = len(codes), 2 * codes.shape[1]
    if (codes.shape, block_scales.shape) != reference.packed_shapes((n, k)):
        raise ValueError("the weight must be as nvfp4_pack gives it with convention='comfy'")
    factors = reference.unswizzle(block_scales, n, k // 16).bfloat16()
    factors = pad(factors, (0, -k % STEP // 16, 0, -n % TILE))[..., None]
    blocks = pad(codes, (0, -k % STEP // 2, 0, -n % TILE)).unflatten(1, (-1, 8))
    # A stored scale has no sign and can't be zero, so the codes take both over.
    blocks = torch.where(factors < 0, blocks ^ 0x88, blocks).masked_fill_(factors == 0, 0)
    halves = torch.cat([_code_words(blocks), _scale_words(factors.abs())], -1)
    return halves.unflatten(1, (-1, 2)), scale.reshape(1).repeat(n)


def _code_words(blocks: Tensor) -> Tensor:
    # As tile, warp, which 8 rows, row, half, block, which 8 columns, pair.
    pairs = blocks.view(len(blocks) // TILE, 4, 2, 8, -1, 4, 2, 4).permute(6, 2, 0, 4, 1, 3, 7, 5)
    table = _bits_by_byte().to(blocks.device)
    first, *others = (table[i][pairs[i // 2, i % 2].int()] for i in range(4))
    return sum(others, first).flatten(2).contiguous()


def _scale_words(factors: Tensor) -> Tensor:
    # As tile, warp, which 8 rows, row, half, word, block.
    rows = (factors * _GAIN).view(len(factors) // TILE, 4, 2, 8, -1, 2, 2)
    pairs = rows.permute(0, 4, 1, 3, 5, 6, 2).flatten(2).contiguous().view(torch.int32) & _OWN_BITS
    return pairs[..., ::2] | _turned(pairs[..., 1::2].contiguous(), 1)


def values_of(codes: Tensor) -> Tensor:
    """Each code times its block's scale, in fp32, with the padding."""
    halves, tiles = codes.flatten(1, 2), len(codes)
    indices = halves[..., :_CODE_WORDS].contiguous().view(torch.uint16).int()
    values = embedding(indices, _values_by_bits(codes.device))
    values = values.view(tiles, -1, 4, 8, 4, 4, 2, 2, 2).permute(0, 2, 8, 3, 1, 5, 7, 4, 6)
    words = halves[..., _CODE_WORDS:].contiguous()
    pairs = torch.stack([words, _turned(words, -1)], -1) & _OWN_BITS | _OTHER_BITS
    factors = pairs.view(torch.bfloat16).view(tiles, -1, 4, 8, 4, 2).permute(0, 2, 5, 3, 1, 4)
    blocks = values.reshape(tiles * TILE, -1, 16)
    return blocks.mul_(factors.reshape(tiles * TILE, -1, 1).float() / _GAIN).flatten(1)


def _turned(words: Tensor, by_bytes: int) -> Tensor:
    return words[..., None].view(torch.uint8).roll(by_bytes, -1).view(torch.int32)[..., 0]


@cache
def _bits_by_byte() -> Tensor:
    """For each of a word's four pairs. The even value of a byte is in its high half."""
    table = [
        [[_spread(code, places) for code in divmod(byte, 16)] for byte in range(256)]
        for places in _PLACES
    ]
    return torch.tensor(table, dtype=torch.uint16, device="cpu").view(torch.int32)[..., 0]


def _spread(code: int, places: tuple[int, ...]) -> int:
    return sum((code >> 3 - i & 1) << place for i, place in enumerate(places))


@cache
def _values_by_bits(device: torch.device) -> Tensor:
    bits, places = torch.arange(2**16, device=device), torch.tensor(_PLACES, device=device)
    codes = (bits[:, None, None] >> places & 1) << torch.arange(3, -1, -1, device=device)
    return reference.decode(codes.sum(-1).to(torch.uint8))
