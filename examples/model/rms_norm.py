"""A replacement for LlamaRMSNorm's forward: one Triton kernel in place of seven of torch's."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def rms_norm(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    eps: float,
    WIDTH: tl.constexpr,
    ROOM: tl.constexpr,
) -> None:
    columns = tl.arange(0, ROOM)
    places, inside = tl.program_id(0).to(tl.int64) * WIDTH + columns, columns < WIDTH
    values = tl.load(x + places, inside, 0.0).to(tl.float32)
    values *= tl.rsqrt(tl.sum(values * values) / WIDTH + eps)
    tl.store(out + places, values * tl.load(weight + columns, inside).to(tl.float32), inside)


def forward(self: torch.nn.Module, x: Tensor, warps: int = 4) -> Tensor:
    x, width = x.contiguous(), x.shape[-1]
    out, room = torch.empty_like(x), 1 << (width - 1).bit_length()
    rms_norm[(x.numel() // width,)](
        x, self.weight, out, self.variance_epsilon, width, room, num_warps=warps
    )
    return out
