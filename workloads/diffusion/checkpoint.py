"""A quantized transformer as one safetensors file."""

from __future__ import annotations

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from runner import BadInput
from runner.files import replacing
from runner.kernels.linears import QuantizedLinear

from . import structure
from .layers import KINDS

FORMAT = "runner-diffusion-1"
REMAKE = "make one for this model with workload.save=FILE.safetensors"


def save(transformer: nn.Module, precision: str, path: str) -> None:
    kinds = {
        name: layer.kind
        for name, layer in transformer.named_modules()
        if isinstance(layer, QuantizedLinear)
    }
    metadata = {"layout": FORMAT, "precision": precision, "layers": json.dumps(kinds)}
    state = transformer.state_dict()
    tensors = {name: value.to("cpu", copy=True).contiguous() for name, value in state.items()}
    with replacing(path) as draft:
        save_file(tensors, draft, metadata)


def check(transformer: nn.Module, precision: str, path: str) -> dict[str, str]:
    """Hold the file's header against a transformer's layers. Returns their kinds by name."""
    kinds, found = _header(precision, path)
    wanted = {name: tuple(value.shape) for name, value in transformer.state_dict().items()}
    layers = structure.quantizable(transformer)
    for name, kind in kinds.items():
        if name not in layers or kind not in KINDS:
            raise BadInput(f"{path} has a {kind} layer {name} that the model lacks: {REMAKE}")
        outputs, inputs = wanted.pop(f"{name}.weight")
        rank = (found.get(f"{name}.down") or (0,))[0]
        for key, shape in KINDS[kind].shapes(outputs, inputs, rank).items():
            wanted[f"{name}.{key}"] = shape
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise BadInput(
                f"{path} doesn't fit the model: {name} is {found.get(name, 'missing')} in the "
                f"file and {wanted.get(name, 'missing')} in the model; {REMAKE}"
            )
    return kinds


def load(transformer: nn.Module, precision: str, path: str) -> None:
    """Give a loaded bf16 transformer the file's quantized layers."""
    kinds = check(transformer, precision, path)
    tensors = load_file(path)
    # The tensors that are not quantized tell apart two models of one architecture.
    for name, value in transformer.state_dict().items():
        if name in tensors and not torch.equal(tensors[name], value.cpu()):
            raise BadInput(f"{path} was made from other weights ({name} differs): {REMAKE}")
    device = next(transformer.parameters()).device
    for name, kind in kinds.items():
        keys = [key for key in (*KINDS[kind].types, "bias") if f"{name}.{key}" in tensors]
        buffers = {key: tensors[f"{name}.{key}"].to(device, copy=True) for key in keys}
        transformer.set_submodule(name, KINDS[kind](**buffers))


def _header(precision: str, path: str) -> tuple[dict[str, str], dict[str, tuple[int, ...]]]:
    if not Path(path).is_file():
        raise BadInput(f"there is no checkpoint file {path}: {REMAKE}")
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
        kinds = {
            name: str(kind) for name, kind in dict(json.loads(metadata.get("layers", "{}"))).items()
        }
    except (SafetensorError, OSError, TypeError, ValueError) as error:
        raise BadInput(f"{path} is damaged or not safetensors ({error}): {REMAKE}") from error
    if metadata.get("layout") != FORMAT:
        raise BadInput(f"{path} is not a {FORMAT} checkpoint: {REMAKE}")
    if (stored := metadata.get("precision")) != precision:
        raise BadInput(f"{path} holds {stored} weights, not {precision}: use precision={stored}")
    return kinds, shapes
