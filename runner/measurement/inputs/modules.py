"""The buffers and weights of a reference that is a module, and their like in a row's module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import Module


@dataclass(frozen=True)
class ModuleState:
    """A module's own tensors, under the names that the reference has for them."""

    module: Module | None = None
    #: The buffers that a call updates: the module's name for each, and its value before a call.
    buffers: dict[str, tuple[str, Tensor]] = field(default_factory=dict)
    #: Those that get a gradient.
    weights: dict[str, Tensor] = field(default_factory=dict)

    def read(self) -> dict[str, Tensor]:
        """By name each time, as a module may replace a buffer instead of writing to it."""
        module = self.module
        return {name: module.get_buffer(own) for name, (own, _) in self.buffers.items() if module}

    @torch.no_grad()
    def reset(self) -> None:
        for name, buffer in self.read().items():
            before = self.buffers[name][1]
            if buffer.shape == before.shape:
                buffer.copy_(before)
            else:
                buffer.data = before.to(buffer, copy=True)

    def updated(self) -> ModuleState:
        """Without the buffers that still have the values from before a call."""
        now = self.read()
        changed = {n: b for n, b in self.buffers.items() if not _same_values(now[n], b[1])}
        return ModuleState(self.module, changed, self.weights)

    def found_in(self, module: Module) -> ModuleState:
        """Its tensors are known by their names, or else by their values and order."""
        if module is self.module:
            return self
        buffers = _matched({n: b[1] for n, b in self.buffers.items()}, dict(module.named_buffers()))
        parameters = dict(module.named_parameters())
        weights = _matched(self.weights, parameters)
        return ModuleState(
            module,
            {name: (own, self.buffers[name][1]) for name, own in buffers.items()},
            {name: parameters[own] for name, own in weights.items()},
        )


def state_of(module: object, with_weights: bool) -> ModuleState:
    if not isinstance(module, Module):
        return ModuleState()
    buffers = {name: (name, buffer.clone()) for name, buffer in module.named_buffers()}
    weights: dict[str, Tensor] = {
        name: weight for name, weight in module.named_parameters() if weight.requires_grad
    }
    return ModuleState(module, buffers, weights if with_weights else {})


def _matched(wanted: dict[str, Tensor], offered: Mapping[str, Tensor]) -> dict[str, str]:
    names = {n: n for n in wanted if n in offered and offered[n].shape == wanted[n].shape}
    for name in (name for name in wanted if name not in names):
        free = (own for own in offered if own not in names.values())
        if own := next((own for own in free if _same_values(wanted[name], offered[own])), None):
            names[name] = own
    return names


def _same_values(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.equal(one.to(other), other)
