"""Quantizes a whole model."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from runner.kernels.model_linears import Fp8ModelLinear, ModelLinear, Nvfp4ModelLinear
from runner.kernels.shared_inputs import sharing_an_input
from runner.kernels.weight_only.kernel import MOST_WEIGHTS

Model = TypeVar("Model", bound=nn.Module)

#: Both widths of a layer must be multiples of this.
ALIGNMENT = 16


def quantize_model(model: Model, precision: str) -> Model:
    """Replace a bf16 model's linear layers with `fp8` or `nvfp4` ones, in place, and return it.

    The output layer stays as it is, and so does a layer whose widths are no multiples of 16.
    """
    if precision not in ("fp8", "nvfp4"):
        raise ValueError(f"precision is {precision!r}. Use 'fp8' or 'nvfp4'")
    layers = {name: layer for name, layer in linears_of(model).items() if fits(layer)}
    if types := {weight_of(layer).dtype for layer in layers.values()} - {torch.bfloat16}:
        raise TypeError(f"the model's weights are {types.pop()}: use model.bfloat16()")
    made: dict[int, Any] = {}  # A layer that has two names stays one.
    for name in list(layers):
        layer = layers.pop(name)
        if id(layer) not in made:
            kind = Fp8ModelLinear if precision == "fp8" else Nvfp4ModelLinear
            made[id(layer)] = kind.fit(weight_of(layer), layer.bias)  # type: ignore[arg-type]
        model.set_submodule(name, made[id(layer)])
    _join(model, set(made.values()))
    return model


def _join(model: nn.Module, single: set[ModelLinear]) -> None:
    for parent in model.modules():
        layers: dict[str, Any] = {n: m for n, m in parent.named_children() if m in single}
        for names in sharing_an_input(parent, layers) if len(layers) > 1 else ():
            joined = [layers[n] for n in dict.fromkeys(names) if layers[n] in single][:MOST_WEIGHTS]
            if joined[1:]:
                joined[0].lead(joined[1:], parent)
                single -= set(joined)


def linears_of(model: nn.Module) -> dict[str, nn.Module]:
    """By name, without the output layer, and without those whose weight torch's layers read."""
    output = getattr(model, "get_output_embeddings", lambda: None)()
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
