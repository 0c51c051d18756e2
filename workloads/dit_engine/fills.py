"""The values of an input. They depend on its name, shape and the seed, never on the engine."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from runner import Skip

from ..common.tensorrt.rules import EngineError, InputRule, Scaled
from ..common.tensorrt.shapes import Template, sized


def seeded(seed: int, name: str) -> torch.Generator:
    """A generator of its own for each name, so that the order of drawing doesn't matter."""
    digest = hashlib.sha256(f"{seed} {name}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:4], "little"))


def fill_input(
    name: str, template: Template, dtype: torch.dtype, rule: InputRule, length: int, seed: int
) -> torch.Tensor:
    """A contiguous tensor on the host."""
    shape, fill = sized(template, length), rule.fill
    if fill is None:
        # One is a valid token id, and an open mask.
        fill = "normal" if dtype.is_floating_point else 1
    if isinstance(fill, Path):
        values = _cut(_read(fill, name), template, length, f"{fill.name} (input {name})")
    elif isinstance(fill, Scaled):
        value = fill.per_length * length
        value = value if dtype.is_floating_point else round(value)
        values = torch.tensor(value, dtype=torch.float64)
    elif fill == "normal":
        values = torch.randn(shape, generator=seeded(seed, name))
    else:
        values = torch.tensor(fill, dtype=torch.float64)
    converted = values.to(dtype)
    kept = converted.double()
    if not (
        kept.isfinite() >= values.isfinite() if dtype.is_floating_point else kept == values
    ).all():
        raise EngineError(
            f"input {name} is {str(dtype).removeprefix('torch.')}, which can't hold its values: "
            f"change workload.inputs.{name}.fill"
        )
    return converted.expand(shape).contiguous()


def _read(file: Path, name: str) -> torch.Tensor:
    try:
        if file.suffix == ".npy":
            return torch.from_numpy(np.load(file, allow_pickle=False))
        with safe_open(file, framework="pt") as tensors:
            names = list(tensors.keys())
            return tensors.get_tensor(names[0] if len(names) == 1 else name)
    except (OSError, EOFError, TypeError, ValueError, SafetensorError) as error:
        raise EngineError(f"can't read input {name} from {file}: {error}") from None


def _cut(values: torch.Tensor, template: Template, length: int, origin: str) -> torch.Tensor:
    """The first `length` entries along each axis that is L."""
    if values.ndim != len(template) or any(
        axis not in ("L", size) for axis, size in zip(template, values.shape, strict=True)
    ):
        wanted = ", ".join(map(str, template))
        raise EngineError(f"{origin} has shape {list(values.shape)}, not [{wanted}]")
    for position, axis in enumerate(template):
        if axis == "L":
            if values.shape[position] < length:
                raise Skip(f"{origin} has values only up to L = {values.shape[position]}")
            values = values.narrow(position, 0, length)
    return values
