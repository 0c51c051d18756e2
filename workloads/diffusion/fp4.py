"""The NVFP4 × NVFP4 matmul: native where the card has FP4 tensor cores, else emulated."""

from __future__ import annotations

from importlib.util import find_spec

import torch
from torch import Tensor

from runner.kernels.nvfp4 import reference as nvfp4

from ..common.cards import is_nvidia

#: Even elements in the low nibble, as in `torch.float4_e2m1fn_x2`.
CONVENTION = "torchao"
HAS_TRITON = find_spec("triton") is not None


def has_fp4(device: torch.device) -> bool:
    return is_nvidia(device) and torch.cuda.get_device_capability(device) >= (10, 0)


def uses_triton(device: torch.device) -> bool:
    """Triton has E4M3 from sm_89. Older cards, like CPUs, pack and expand in plain torch."""
    return HAS_TRITON and is_nvidia(device) and torch.cuda.get_device_capability(device) >= (8, 9)


def pack(x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    if uses_triton(x.device):
        from runner.kernels.nvfp4 import kernel

        return kernel.pack(x, scale, CONVENTION)
    return nvfp4.pack(x, scale, CONVENTION)


def expand(codes: Tensor, block_scales: Tensor) -> Tensor:
    """Each code times its block's scale. That has six significant bits, so bf16 is exact."""
    one = torch.ones((), device=codes.device)
    return nvfp4.unpack(codes, block_scales, one, CONVENTION, dtype=torch.bfloat16)


def native_matmul(x_codes: Tensor, x_scales: Tensor, codes: Tensor, block_scales: Tensor) -> Tensor:
    """Untested on hardware: this needs a Blackwell card."""
    return torch._scaled_mm(
        x_codes.view(torch.float4_e2m1fn_x2),
        codes.view(torch.float4_e2m1fn_x2).T,
        nvfp4.swizzle(x_scales).flatten(),
        nvfp4.swizzle(block_scales).flatten(),
        out_dtype=torch.bfloat16,
    )


# Operators, so that torch.compile calls the same kernels as eager mode does.
@torch.library.custom_op("runner_diffusion::nvfp4_matmul", mutates_args=())
def matmul(x: Tensor, scale: Tensor, codes: Tensor, block_scales: Tensor) -> Tensor:
    """Pack `x` and multiply it by a packed weight's transpose, leaving out both tensor scales."""
    return native_matmul(*pack(x.contiguous(), scale), codes, block_scales)


@torch.library.custom_op("runner_diffusion::emulated_nvfp4_matmul", mutates_args=())
def emulated_matmul(
    x: Tensor,
    smoothing: Tensor,
    scale: Tensor,
    codes: Tensor,
    block_scales: Tensor,
    down: Tensor,
    up: Tensor,
) -> Tensor:
    """`matmul` of x / smoothing, plus x @ downᵀ @ upᵀ, which rides along as further columns."""
    x = x.contiguous()
    if uses_triton(x.device):
        from . import expand_kernel

        left = expand_kernel.smoothed_input(x, smoothing, scale, len(down))
        if len(down):
            torch.mm(x, down.T, out=left[:, x.shape[1] :])
        return left @ expand_kernel.weight(codes, block_scales, up).T
    left = torch.cat([expand(*pack(x / smoothing, scale)), x @ down.T], 1)
    return left @ torch.cat([expand(codes, block_scales), up], 1).T


@matmul.register_fake
def _(x: Tensor, scale: Tensor, codes: Tensor, block_scales: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], codes.shape[0], dtype=torch.bfloat16)


@emulated_matmul.register_fake
def _(x: Tensor, smoothing: Tensor, scale: Tensor, codes: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], codes.shape[0], dtype=torch.bfloat16)
