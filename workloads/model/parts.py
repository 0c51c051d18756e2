"""Finds a part in a model, and records what the model feeds it."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from runner import BadInput, load_code

from .phases import Phase
from .sources import Inputs

_PLAIN = (int, float, str, type(None), torch.dtype, torch.device)


def modules_of(model: nn.Module, part: str) -> dict[str, nn.Module]:
    """By name: those of that class, or whose names end as that pattern does."""
    modules = {name: module for name, module in model.named_modules() if name}
    found = {
        name: module
        for name, module in modules.items()
        if type(module).__name__ == part
        or fnmatchcase(name, part)
        or fnmatchcase(name, f"*.{part}")
    }
    if not found:
        callable_ones = {
            n: m for n, m in modules.items() if type(m).forward is not nn.Module.forward
        }
        classes = dict.fromkeys(type(module).__name__ for module in callable_ones.values())
        names = [*dict.fromkeys(map(_short, callable_ones))]
        raise BadInput(
            f"The model has no part '{part}'. Its classes are {', '.join(classes)}. "
            f"Its names are {', '.join(names[:30])}{', …' if names[30:] else '.'}"
        )
    return found


def replacement(reference: str) -> Callable[..., Callable[..., Any]]:
    """What makes a `forward` from its params. C++ gets the weights in place of the module."""
    make = load_code(reference)
    if not reference.rpartition(":")[0].endswith((".cu", ".cpp")):
        return make

    def make_native(**params: Any) -> Callable[..., Any]:
        function = make(**params)

        def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
            return function(*_tensors(Inputs(args, kwargs)), *self.parameters())

        return forward

    return make_native


def size_of(module: nn.Module, inputs: Inputs) -> tuple[int, ...]:
    """The shape of its first tensor, and for a linear layer the width of the output."""
    first = next(iter(_tensors(inputs)), None)
    shape = tuple(first.shape) if first is not None and first.dim() else (1,)
    return (*shape, module.out_features) if isinstance(module, nn.Linear) else shape


@dataclass
class Kind:
    """The calls of a part that have the same shapes."""

    name: str
    size: tuple[int, ...]
    count: int = 0
    calls: list[tuple[nn.Module, Inputs]] = field(default_factory=list)


def kinds_in(
    phase: Phase, inputs: Inputs, modules: Mapping[str, nn.Module], keeps: int = 0
) -> list[Kind]:
    """Those of one step. Each keeps the inputs of `keeps` calls, the largest values first."""
    kinds: dict[object, Kind] = {}
    largest: dict[int, float] = {}

    def record(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        inputs = Inputs(args, kwargs)
        weights = tuple(tuple(weight.shape) for weight in module.parameters())
        key = type(module), size_of(module, inputs), weights
        kind = kinds.setdefault(key, Kind(_short(name).removeprefix("*."), key[1]))
        kind.count += 1
        # An object, such as a cache, is large and suits only the module that got it.
        if keeps and not (kind.calls and has_objects(inputs)):
            kind.calls.append((module, kept := snapshot(inputs)))
            floats = (t for t in _tensors(kept)[:1] if t.is_floating_point())
            largest[id(kept)] = max((float(t.abs().max()) for t in floats), default=0.0)
            kind.calls.sort(key=lambda call: -largest[id(call[1])])
            del kind.calls[keeps:]

    with torch.no_grad():
        step = phase.step(phase.stock)
        with watching(modules, record):
            step(*inputs.args, **inputs.kwargs)
    return list(kinds.values())


@contextmanager
def watching(modules: Mapping[str, nn.Module], before: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for name, module in modules.items():
            hook = module.register_forward_pre_hook(partial(before, name), with_kwargs=True)
            hooks.enter_context(hook)
        yield


def has_objects(inputs: Inputs) -> bool:
    leaves = tree_leaves((inputs.args, inputs.kwargs))
    return not all(isinstance(leaf, (Tensor, *_PLAIN)) for leaf in leaves)


def snapshot(inputs: Inputs) -> Inputs:
    """A copy with the same strides and offsets, which `clone` doesn't keep for a slice."""

    def copied(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return copy.deepcopy(leaf)
        place = leaf.storage_offset(), leaf.shape, leaf.stride()
        return leaf.new_empty(0).set_(leaf.untyped_storage().clone(), *place)

    return Inputs(*tree_map(copied, (inputs.args, inputs.kwargs)))


def _tensors(inputs: Inputs) -> list[Tensor]:
    return [leaf for leaf in tree_leaves((inputs.args, inputs.kwargs)) if isinstance(leaf, Tensor)]


def _short(name: str) -> str:
    return re.sub(r"^.*?\.\d+(?=\.|$)", "*", name) if re.search(r"\.\d+\.", name) else name
