"""Quantizes a whole model."""

from __future__ import annotations

import fnmatch
import warnings
from collections.abc import Collection
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from runner.kernels.model_linears import Fp8ModelLinear, ModelLinear, Nvfp4ModelLinear
from runner.kernels.shared_inputs import sharing_an_input
from runner.kernels.weight_only.kernel import MOST_WEIGHTS

Model = TypeVar("Model", bound=nn.Module)

#: Both widths of a layer must be multiples of this.
ALIGNMENT = 16


def quantize_model(model: Model, precision: str, *, skip: Collection[str] = ()) -> Model:
    """Replace a bf16 model's linear layers with `fp8` or `nvfp4` ones, in place, and return it.

    A language model's output layer stays as it is. So does a layer whose widths are no multiples
    of 16, or whose name matches a pattern of `skip`, such as `*.down_proj`.
    """
    if precision not in ("fp8", "nvfp4"):
        raise ValueError(f"precision is {precision!r}. Use 'fp8' or 'nvfp4'")
    layers = {name: layer for name, layer in linears_of(model).items() if fits(layer)}
    for pattern in [skip] if isinstance(skip, str) else skip:
        if not (names := fnmatch.filter(linears_of(model), pattern)):
            raise ValueError(f"skip has {pattern!r}, which matches no linear layer's name")
        layers = {name: layer for name, layer in layers.items() if name not in names}
    if not layers:
        raise ValueError("the model holds no plain nn.Linear whose widths are multiples of 16")
    if types := {weight_of(layer).dtype for layer in layers.values()} - {torch.bfloat16}:
        raise TypeError(f"the model's weights are {types.pop()}: use model.bfloat16()")
    others = other_matrices(model)
    if sum(others.values()) > sum(weight_of(layer).numel() for layer in layers.values()):
        warnings.warn(f"most weights stay in bf16, such as {next(iter(others))}", stacklevel=2)
    kind: Any = Fp8ModelLinear if precision == "fp8" else Nvfp4ModelLinear
    made: dict[int, Any] = {}  # A layer that has two names stays one.
    for name in list(layers):
        layer = layers.pop(name)
        if id(layer) not in made:
            made[id(layer)] = new = kind.fit(weight_of(layer), layer.bias)
            new.out_features, new.in_features = weight_of(layer).shape
        model.set_submodule(name, made[id(layer)])
    _join(model, set(made.values()))
    return model.requires_grad_(False)


def _join(model: nn.Module, single: set[ModelLinear]) -> None:
    for parent in model.modules():
        layers: dict[str, Any] = {n: m for n, m in parent.named_children() if m in single}
        for run in sharing_an_input(parent, layers) if len(layers) > 1 else ():
            names = [name for name in dict.fromkeys(run) if layers[name] in single][:MOST_WEIGHTS]
            if names[1:]:
                layers[names[0]].lead(names[1:], parent)
                single -= {layers[name] for name in names}


def other_matrices(model: nn.Module) -> dict[str, int]:
    """The sizes of weights that no plain linear layer holds, such as a mixture's experts."""
    known = {*linears_of(model).values(), _output_layer(model)}
    return {
        f"{name}.{own}".lstrip("."): weight.numel()
        for name, module in model.named_modules()
        if module not in known and not isinstance(module, nn.Embedding | nn.Conv2d)
        for own, weight in module.named_parameters(recurse=False)
        if weight.dim() > 1 and min(weight.shape[-2:]) >= ALIGNMENT and len(weight) > 1
    }


def _output_layer(model: nn.Module) -> nn.Module | None:
    return getattr(model, "get_output_embeddings", lambda: None)()


def linears_of(model: nn.Module) -> dict[str, nn.Module]:
    """By name, without the output layer, and without those whose weight torch's layers read."""
    output = _output_layer(model)
    fused = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
    read = {id(m) for own in model.modules() if isinstance(own, fused) for m in own.modules()}
    return {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if name and module is not output and id(module) not in read
        if type(module) is nn.Linear or _is_transposed(module)
    }


def weight_of(layer: nn.Module) -> Tensor:
    """As [outputs, inputs]."""
    weight = layer.get_parameter("weight").detach()
    return weight.t() if _is_transposed(layer) else weight


def fits(layer: nn.Module) -> bool:
    return all(width % ALIGNMENT == 0 for width in weight_of(layer).shape)


def _is_transposed(layer: nn.Module) -> bool:
    """GPT-2's linear layer has that name."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")
