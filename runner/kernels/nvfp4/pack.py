"""The public functions: they check their arguments, and run the kernels."""

from __future__ import annotations

from types import ModuleType

import torch
from torch import Tensor

from runner.kernels.arguments import check_matrix, check_scale, common_gpu
from runner.kernels.nvfp4 import reference
from runner.kernels.nvfp4.reference import check_convention, packed_shapes, unpack
from runner.kernels.operators import needs_operator, register


def nvfp4_pack(
    x: Tensor, scale: Tensor | None = None, *, convention: str = "comfy"
) -> tuple[Tensor, Tensor, Tensor]:
    """Pack a matrix to NVFP4 on the current stream. Returns `(codes, block_scales, scale)`.

    A value is stored as code × block scale × `scale`, which is one fp32 value on the same GPU.
    Without one, a first pass over `x` finds it. `convention` is `comfy` or `torchao`.
    """
    check_matrix("x", x, torch.bfloat16, torch.float16, torch.float32)
    check_convention(convention)
    if scale is not None:
        check_scale(scale)
    if not (x.is_cpu and (scale is None or scale.is_cpu)):
        common_gpu(x=x, scale=scale)
    find_scale, pack = _tensor_scale, _pack
    if needs_operator("nvfp4_pack", x, scale):
        find_scale, pack = torch.ops.runner.nvfp4_tensor_scale, torch.ops.runner.nvfp4_pack
    scale = find_scale(x) if scale is None else scale
    return *pack(x, scale, convention), scale


def nvfp4_unpack(
    codes: Tensor,
    block_scales: Tensor,
    scale: Tensor,
    *,
    convention: str = "comfy",
    shape: tuple[int, ...] | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """The values that `nvfp4_pack` stored, in plain torch and on any device.

    Give the matrix's original `shape` to drop the padding.
    """
    return unpack(codes, block_scales, scale, convention, shape, dtype)


def _kernels(device: torch.device) -> ModuleType:
    if device.type == "cpu":
        return reference
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        raise ValueError(f"nvfp4_pack needs sm_80 or newer; {device} is sm_{major}{minor}")
    from runner.kernels.nvfp4 import kernel  # Triton is slow to import.

    return kernel


def _tensor_scale(x: Tensor) -> Tensor:
    return _kernels(x.device).tensor_scale(x)


def _pack(x: Tensor, scale: Tensor, convention: str) -> tuple[Tensor, Tensor]:
    return _kernels(x.device).pack(x, scale, convention)


def _outputs(x: Tensor, scale: Tensor, convention: str) -> tuple[Tensor, Tensor]:
    codes, scales = packed_shapes(x.shape, convention)
    return x.new_empty(codes, dtype=torch.uint8), x.new_empty(scales, dtype=torch.float8_e4m3fn)


register(
    "nvfp4_tensor_scale(Tensor x) -> Tensor",
    _tensor_scale,
    lambda x: x.new_empty((), dtype=torch.float32),
)
register("nvfp4_pack(Tensor x, Tensor scale, str convention) -> (Tensor, Tensor)", _pack, _outputs)
