"""Makes the inputs that a line describes."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from runner import BadInput

from ..common.problem_files import attribute
from .axes import shape_of
from .catalog import Entry
from .formats import Custom, Scalar, Stored, TensorSpec

#: Halfway between the magnitudes of E2M1.
_FP4_BOUNDS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
#: The ranges of state-space models' decays.
_DECAYS = {"A": (-1.0, -1e-3), "A_log": (-5.0, -1.0), "A_cumsum": (-0.1, 0.0), "g": (-5.0, 0.0)}


def load_stored(entry: Entry, device: torch.device) -> dict[str, Tensor]:
    stored = {}
    for name, source in entry.line.inputs.items():
        if not isinstance(source, Stored):
            continue
        file, spec = _find(source.path, entry.file), entry.definition.inputs[name]
        try:
            with safe_open(file, "pt") as tensors:
                tensor = tensors.get_tensor(source.tensor_key)
        except SafetensorError as error:
            hint = (
                " If it is a Git LFS pointer, run `git lfs pull`." if "header" in str(error) else ""
            )
            raise BadInput(f"Can't read input '{name}' from {file}: {error}.{hint}") from None
        shape = shape_of(spec, entry.axes)
        if (tensor.shape, tensor.dtype) != (shape, spec.torch_dtype):
            raise BadInput(
                f"Input '{name}' in {file} is {tensor.dtype} {list(tensor.shape)}, and the "
                f"definition says {spec.torch_dtype} {list(shape)}."
            )
        stored[name] = tensor.to(device)
    return stored


def make_inputs(
    entry: Entry, module: ModuleType, stored: dict[str, Tensor], device: torch.device
) -> tuple[list[Any], tuple[int, ...]]:
    """In the definition's order, and the positions of those whose values have a meaning.

    An input that the line leaves out is random.
    """
    sources = entry.line.inputs
    scalars = {name: source.value for name, source in sources.items() if isinstance(source, Scalar)}
    given: dict[str, Any] = {**scalars, **stored}
    if custom := [name for name, source in sources.items() if isinstance(source, Custom)]:
        if not (function := entry.definition.custom_inputs_entrypoint):
            raise BadInput(f"Input '{custom[0]}' is custom. Set custom_inputs_entrypoint.")
        made = attribute(module, function)(entry.axes | scalars, device)
        for name in custom:
            if not isinstance(made, dict) or name not in made:
                raise BadInput(f"`{function}` must return a dict that has '{name}'.")
            given[name] = made[name].to(device) if isinstance(made[name], Tensor) else made[name]
    inputs, meaningful = [], []
    with device:
        for index, (name, spec) in enumerate(entry.definition.inputs.items()):
            value = given[name] if name in given else _suited(name, spec, entry)
            if value is None:
                value = _plain(shape_of(spec, entry.axes), spec.torch_dtype)
                value = value.item() if spec.shape is None else value
            else:
                meaningful.append(index)
            inputs.append(value)
    return inputs, tuple(meaningful)


def _find(path: str, definition: Path) -> Path:
    """A path starts at the data set's root, which is somewhere above the definition."""
    places = [folder / path for folder in definition.parents]
    if root := os.environ.get("FLASHINFER_TRACE_DIR"):
        parts = Path(path).parts  # SOL-ExecBench's begin with where it keeps that data set.
        places += [Path(root, *parts[start:]) for start in range(len(parts))]
    for place in places:
        if place.is_file():
            return place
    raise BadInput(
        f"There is no {path} in {definition.parent} or a folder above it. "
        "Fetch it, or set FLASHINFER_TRACE_DIR to its data set."
    )


def _suited(name: str, spec: TensorSpec, entry: Entry) -> Tensor | None:
    dtype = spec.torch_dtype
    if (
        spec.shape is None
        or entry.suite != "sol"
        or not dtype.is_floating_point
        or dtype.itemsize < 2
    ):
        return None
    return _by_name(name, (spec.description or "").lower(), shape_of(spec, entry.axes), dtype)


def _plain(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if dtype == torch.float4_e2m1fn_x2:
        values = torch.randn(shape)
        codes = torch.bucketize(values.abs(), torch.tensor(_FP4_BOUNDS)) + 8 * (values < 0)
        return (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8).view(dtype)
    if dtype.is_floating_point and dtype.itemsize == 1:
        return torch.randn(shape).clamp_(-2, 2).to(dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    if dtype == torch.bool:
        return torch.randint(2, shape, dtype=dtype)
    bounds = torch.iinfo(dtype)
    return torch.randint(max(bounds.min, -1024), min(bounds.max + 1, 1024), shape, dtype=dtype)


def _by_name(name: str, about: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor | None:
    """SOL-ExecBench's tolerances assume values that suit an input's name."""

    def named(pattern: str) -> bool:
        return re.fullmatch(pattern, name) is not None

    if named(r".*norm\d*_(weight|bias)"):
        return torch.full(shape, float(name.endswith("weight")), dtype=dtype)
    is_causal = named("(attention|causal)_mask") or (
        "attention mask" in about and "causal" in about
    )
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu_(1)
    is_binary = re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", about)
    if named("(x|text|aspect_ratio|drop|attention)_mask") or (named(".*_mask") and is_binary):
        return torch.randint(2, shape).to(dtype)
    if named("(cos|sin)(_cached)?|rope_(cos|sin)"):
        angles = torch.randn(shape).clamp_(-math.pi, math.pi)
        return (angles.cos() if "cos" in name else angles.sin()).to(dtype)
    if named(r"(.*_)?(r?std|var)\d*|variance\d*|.*_variance"):
        return torch.randn(shape, dtype=dtype).abs_().add_(0.1)
    if name in _DECAYS:
        values = torch.empty(shape, dtype=dtype).uniform_(*_DECAYS[name])
        return values.cumsum(-1) if name == "A_cumsum" else values
    if named("(attn|attention|routing)_weights") or ("softmax" in about and "output" in about):
        return torch.randn(shape).softmax(-1).to(dtype)
    if len(shape) > 1 and named(r"(weight|.*_(weights?|projs?|weight_matrix))\d*"):
        return torch.randn(shape, dtype=dtype).div_(math.sqrt(shape[-1]))
    return None
