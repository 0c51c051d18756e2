"""NVFP4 to bf16 in one pass, for cards that emulate the FP4 matmul."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCKS_PER_PROGRAM = 256


@triton.jit
def _decode(code):  # type: ignore[no-untyped-def]
    # E2M1's bits, placed in an fp16, read as 2⁻¹⁴ of their value, subnormals included.
    bits = ((code & 7) << 9) | ((code & 8) << 12)
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 16384.0


@triton.jit
def nvfp4_expand(codes, scales, out, blocks, BLOCKS: tl.constexpr):  # type: ignore[no-untyped-def]
    block = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    inside = block < blocks
    pairs = tl.load(codes + block * 8 + tl.arange(0, 8)[None, :], inside).to(tl.int32)
    scale = tl.load(scales + block, inside).to(tl.float32)
    values = tl.interleave(_decode(pairs), _decode(pairs >> 4)) * scale
    tl.store(out + block * 16 + tl.arange(0, 16)[None, :], values.to(tl.bfloat16), inside)


def expand(codes: Tensor, block_scales: Tensor) -> Tensor:
    out = codes.new_empty(codes.shape[0], codes.shape[1] * 2, dtype=torch.bfloat16)
    blocks = block_scales.numel()
    grid = (triton.cdiv(blocks, BLOCKS_PER_PROGRAM),)
    with torch.cuda.device(codes.device):
        nvfp4_expand[grid](
            codes.contiguous(), block_scales.contiguous(), out, blocks, BLOCKS_PER_PROGRAM
        )
    return out
