"""Checks of the public functions' arguments. A kernel would read a bad one as raw memory."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def check_matrix(
    name: str, matrix: Tensor, *dtypes: torch.dtype, may_lack_rows: bool = False
) -> None:
    check_type(name, matrix, *dtypes)
    if matrix.dim() != 2 or not (matrix.shape[1] if may_lack_rows else matrix.numel()):
        raise ValueError(f"{name} must be a matrix that is not empty, not {list(matrix.shape)}")
    if not matrix.is_contiguous():
        raise ValueError(
            f"{name} must be row-major, and has strides {matrix.stride()}: use {name}.contiguous()"
        )


def check_scale(scale: Tensor) -> None:
    check_type("scale", scale, torch.float32)
    if scale.numel() != 1:
        raise ValueError(f"scale must hold one value, and has shape {list(scale.shape)}")


def common_gpu(**given: Tensor | None) -> torch.device:
    tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
    device, *others = {tensor.device for tensor in tensors.values()}
    if torch.version.hip:
        raise ValueError(
            "These kernels are written for NVIDIA's cards, and this torch is a ROCm build"
        )
    if others or device.type != "cuda":
        places = ", ".join(f"{name} is on {tensor.device}" for name, tensor in tensors.items())
        raise ValueError(f"the tensors must be on one CUDA device: {places}")
    return device


def capability_of(device: torch.device) -> tuple[int, int]:
    """(0, 0) for anything but an NVIDIA card."""
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return torch.cuda.get_device_capability(device) if is_nvidia else (0, 0)


def on_device(index: int) -> AbstractContextManager[object]:
    """Switching costs the host as much as a launch, and is rarely needed."""
    is_current = index < 0 or torch._C._cuda_getDevice() == index
    return nullcontext() if is_current else torch.cuda.device(index)


def check_type(name: str, tensor: object, *dtypes: torch.dtype) -> None:
    found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
    if found not in dtypes:
        raise TypeError(f"{name} must be a tensor of {' or '.join(map(str, dtypes))}, not {found}")
    # Its own address is null, and the data is in the tensors that it wraps.
    if not torch.compiler.is_compiling() and hasattr(tensor, "__tensor_flatten__"):
        raise TypeError(f"{name} is a {type(tensor).__name__}: pass the plain tensor inside it")


def form_of(value: object) -> object:
    """All that a check of it depends on."""
    if value is None or not isinstance(value, Tensor):
        return type(value)
    layout = value.shape, value.stride(), value.data_ptr() % 16
    return type(value), layout, value.dtype, value.device
