"""Variants of a model that share its weights' memory."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from runner.kernels import linears, models
from runner.kernels.nvfp4 import reference as nvfp4


def sharing_weights(model: nn.Module) -> nn.Module:
    """With modules of its own, which can be replaced or changed."""
    known: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    known |= {id(w): nn.Parameter(w.detach(), w.requires_grad) for w in model.parameters()}
    return copy.deepcopy(model, known)


def widened(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Each weight is converted as it is read, so a large model needs no second copy."""
    wide = sharing_weights(model)
    for module in list(wide.modules()):
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        for name, tensor in own:
            if tensor.is_floating_point():
                _read_through(module, name, lambda values: values.to(dtype))
    return wide


def rounded(model: nn.Module, precision: str) -> nn.Module:
    """What plain rounding to a format does to it. This shares no kernel with any row."""
    coarse = sharing_weights(model)
    for layer in set(filter(models.fits, models.linears_of(coarse).values())):
        _read_through(layer, "weight", _in_fp8 if precision == "fp8" else _in_nvfp4)
        if precision == "fp8":
            layer.register_forward_pre_hook(lambda _, inputs: _in_fp8(inputs[0]))
    return coarse


def weight_bytes(model: nn.Module) -> int:
    tensors = (*model.parameters(), *model.buffers())
    return sum({part.data_ptr(): part.nbytes for t in tensors for part in _stored(t)}.values())


def _stored(tensor: Any) -> list[Tensor]:
    """A quantized tensor of another library keeps its values in others."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    return [
        part for name in tensor.__tensor_flatten__()[0] for part in _stored(getattr(tensor, name))
    ]


def _in_fp8(values: Tensor) -> Tensor:
    rows = values.flatten(0, -2)
    scales = linears.row_scales(rows)
    return (linears.to_fp8(rows, scales).float() * scales).to(values.dtype).view(values.shape)


def _in_nvfp4(weight: Tensor) -> Tensor:
    scale = nvfp4.tensor_scale(weight)
    return nvfp4.unpack(*nvfp4.pack(weight, scale, "comfy"), scale, "comfy", dtype=weight.dtype)


class _Change(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


def _read_through(module: nn.Module, name: str, function: Callable[[Tensor], Tensor]) -> None:
    parametrize.register_parametrization(module, name, _Change(function), unsafe=True)
