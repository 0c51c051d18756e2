"""Turns a forward call into one that gives gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.measurement.inputs.trees import Path, bits, children
from runner.workload import Skip

#: An output's place among the outputs, and its shape, type and device.
Slot = tuple[int, torch.Size, torch.dtype, torch.device]


class WithGradients(NamedTuple):
    output: Any
    #: By the path of their input, or by the name of a module's weight.
    gradients: dict[Path | str, Tensor | None]


class Differentiated:
    """A backward pass from random incoming gradients, which depend only on the seed."""

    def __init__(
        self,
        call: Callable[[], Any],
        inputs: Any,
        weights: Mapping[str, Tensor],
        seed: int,
        slots: set[Slot],
        output_keys: Sequence[Any],
    ) -> None:
        """`slots` holds those that earlier calls needed, so that none is drawn while timing.

        `output_keys` puts the outputs in a dict in the reference's order.
        """
        self.call, self.seed, self.slots, self.output_keys = call, seed, slots, output_keys
        leaves: list[tuple[Path | str, Tensor]] = [*_outer(inputs, []), *weights.items()]
        self.leaves = {name: tensor for name, tensor in leaves if tensor.requires_grad}
        if not self.leaves:
            raise Skip("No input requires a gradient. Call requires_grad_() on one in `case`.")
        self.incoming = {slot: self._draw(slot) for slot in slots}
        self.pending: list[Any] = []

    def _draw(self, slot: Slot) -> Tensor:
        index, shape, dtype, device = slot
        generator = torch.Generator(device).manual_seed((self.seed + 1 + index) % 2**63)
        # Drawn in bf16, so that outputs of any float type get the same values.
        values = torch.randn(shape, generator=generator, dtype=torch.bfloat16, device=device)
        return values.to(dtype)

    def reseed(self, seed: int) -> None:
        """Give the same incoming tensors the values of another set."""
        self.seed = seed
        for slot, tensor in self.incoming.items():
            tensor.copy_(self._draw(slot))

    def forward(self) -> None:
        with torch.enable_grad():
            output = self.call()
        ends, incoming = [], []
        for index, (_, tensor) in enumerate(_outer(output, self.output_keys)):
            if tensor.requires_grad:
                slot = (index, tensor.shape, tensor.dtype, tensor.device)
                if slot not in self.incoming:
                    self.slots.add(slot)
                    self.incoming[slot] = self._draw(slot)
                ends.append(tensor)
                incoming.append(self.incoming[slot])
        if not ends:
            raise Skip("There is no backward pass: autograd didn't record the output.")
        self.pending = [output, ends, incoming]

    def backward(self) -> WithGradients:
        (output, ends, incoming), self.pending = self.pending, []
        found = torch.autograd.grad(ends, list(self.leaves.values()), incoming, allow_unused=True)
        return WithGradients(output, dict(zip(self.leaves, found, strict=True)))

    def both(self) -> WithGradients:
        self.forward()
        return self.backward()

    def damage(self) -> str:
        pairs = ((bits(given), bits(self._draw(slot))) for slot, given in self.incoming.items())
        if all(torch.equal(now, then) for now, then in pairs):
            return ""
        return "The backward pass overwrote the incoming gradient, which is one of its inputs."


def _outer(value: Any, keys: Sequence[Any], path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    """The tensors as autograd sees them."""
    if isinstance(value, Tensor):
        yield path, value
        return
    items = children(value) or {}
    is_keyed = not isinstance(value, tuple | list) and all(key in keys for key in items)
    for key in sorted(items, key=keys.index) if is_keyed else items:
        yield from _outer(items[key], keys, (*path, key))
