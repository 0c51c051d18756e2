"""Copies of inputs between guard bands, which show a write just outside a tensor."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.measurement.inputs.trees import bits, is_dense, like, map_tensors, plain, tensors_in

GUARD_BYTES = 4096
GUARD_PATTERN = 0xA5  # Small and finite in every float type.

_ALIGNMENT = 512  # As torch's own allocations have.
#: An allocator hands a freed block out again, so the data starts at one of many places in it.
_SHIFTS = range(0, 64 * 1024, 1024)
_chance = random.Random()


class _Place(NamedTuple):
    buffer: int
    start: int
    end: int
    #: The first input that lies here, and its type.
    key: Any
    dtype: torch.dtype


class Guarded:
    """A copy of inputs, by position or keyword, with their strides and their shared storage.

    All lie in one buffer per device, so one comparison checks the inputs and the bands between.
    """

    def __init__(self, inputs: Mapping[Any, Any]) -> None:
        self.buffers: list[Tensor] = []
        #: By the address of the storage that was copied.
        self.places: dict[int, _Place] = {}
        homes: dict[tuple[torch.device, bool], dict[int, tuple[Any, Tensor]]] = {}
        for key, value in inputs.items():
            for tensor in map(plain, filter(is_dense, tensors_in(value))):
                home = homes.setdefault((tensor.device, _is_pinned(tensor)), {})
                home.setdefault(tensor.untyped_storage().data_ptr(), (key, tensor))
        for (device, pinned), tensors in homes.items():
            self._pack(tensors, device, pinned)
        self.nbytes = sum(place.end - place.start for place in self.places.values())
        self._point(inputs)

    def copy(self, into: Guarded | None = None) -> Guarded:
        """Another like it, with tensors of its own: elsewhere, or in the memory of `into`."""
        targets = into.buffers if into else map(_elsewhere, self.buffers)
        other = copy.copy(self)
        vars(other).pop("_views", None)
        other.buffers = [new.copy_(old) for new, old in zip(targets, self.buffers, strict=True)]
        other.places = {
            self.buffers[place.buffer].data_ptr() + place.start: place
            for place in self.places.values()
        }
        other._point(self.inputs)
        return other

    def overwrite(self, source: Guarded) -> None:
        """Give these very tensors the values of a set with the same layout, as `copy_` would."""
        for target, values in zip(self.buffers, source.buffers, strict=True):
            target.copy_(values)
        torch.autograd.graph.increment_version([tensor for _, tensor in self.tensors])

    def _point(self, inputs: Mapping[Any, Any]) -> None:
        """Make `self.inputs` like these, whose values are already in the buffers."""
        self.inputs: dict[Any, Any] = map_tensors(self._copy_of, dict(inputs), copy_all=True)
        #: Those in the buffers, each with the key of its input.
        self.tensors = [
            (key, tensor)
            for key, value in self.inputs.items()
            for tensor in tensors_in(value)
            if is_dense(tensor) and self.holds(tensor)
        ]
        self.layouts = self._layouts()

    def _pack(
        self, tensors: dict[int, tuple[Any, Tensor]], device: torch.device, pinned: bool
    ) -> None:
        size = GUARD_BYTES
        for address, (key, tensor) in tensors.items():
            end = size + tensor.untyped_storage().nbytes()
            self.places[address] = _Place(len(self.buffers), size, end, key, tensor.dtype)
            size = end + -end % _ALIGNMENT + GUARD_BYTES
        buffer, filled = _shifted(size, device, pinned), 0
        for address, (_, tensor) in tensors.items():
            place = self.places[address]
            buffer[filled : place.start].fill_(GUARD_PATTERN)
            storage_of(buffer, place.start, place.end).copy_(tensor.untyped_storage())
            filled = place.end
        buffer[filled:].fill_(GUARD_PATTERN)
        self.buffers.append(buffer)

    def _copy_of(self, original: Tensor) -> Tensor:
        if not is_dense(original):
            copyable = type(original) in (Tensor, torch.nn.Parameter)
            return like(original, original.detach().clone()) if copyable else original
        tensor = plain(original)
        if not (place := self.places.get(tensor.untyped_storage().data_ptr())):
            return original  # It belongs to an object that can't be copied.
        storage = storage_of(self.buffers[place.buffer], place.start, place.end)
        return like(original, view_like(storage, tensor))

    def _layouts(self) -> list[Any]:
        tensors = (
            tensor if type(tensor) is Tensor else plain(tensor) for _, tensor in self.tensors
        )
        return [(tensor.data_ptr(), tensor.shape, tensor.stride()) for tensor in tensors]

    def bytes_of(self, place: _Place) -> Tensor:
        return self.buffers[place.buffer][place.start : place.end]

    @cached_property
    def _views(self) -> list[tuple[Any, Tensor]]:
        return [(key, without_repeats(bits(plain(tensor)))) for key, tensor in self.tensors]

    def restore(self, original: Guarded, keys: Collection[Any]) -> None:
        """Put these inputs' own values back. A write between their strides stays to be found."""
        for (key, view), (_, values) in zip(self._views, original._views, strict=True):
            if key in keys:
                view.copy_(values)

    def holds(self, tensor: Tensor) -> bool:
        address = Tensor.data_ptr(tensor)
        return any(0 <= address - buffer.data_ptr() < buffer.numel() for buffer in self.buffers)

    def changed_inputs(self, original: Guarded) -> list[Any]:
        places = self.places.values()
        return [p.key for p in places if not torch.equal(self.bytes_of(p), original.bytes_of(p))]

    def damage(self, original: Guarded, updated: Collection[Any] = ()) -> str:
        """How this copy has come to differ from what it was made of. Empty if it hasn't."""
        if self._layouts() != self.layouts:
            return "The call changed its inputs' shapes or strides."
        if updated:
            self.restore(original, updated)
        pairs = zip(self.buffers, original.buffers, strict=True)
        if all(torch.equal(now.view(torch.int64), then.view(torch.int64)) for now, then in pairs):
            return ""
        if not (changed := self.changed_inputs(original)):
            return "The call wrote just outside one of its inputs."
        if changed[0] in updated:
            return f"The call wrote between the strides of input {changed[0]!r}, or beside it."
        return (
            f"The call changed its inputs. If it may update input {changed[0]!r}, "
            "list that in the case's `mutates`."
        )

    def withhold(self) -> Callable[[], None]:
        """Make a few values of each float input NaN, and return what puts them back.

        Work that runs before its turn on the stream then gives a wrong answer.
        """
        saved = []
        for place in self.places.values():
            whole = (place.end - place.start) % place.dtype.itemsize == 0
            # A scalar on the host is read at the launch, and a graph would keep the NaN.
            if place.dtype.is_floating_point and whole and self.buffers[place.buffer].is_cuda:
                values = bits(self.bytes_of(place).view(place.dtype))
                some = values[:: len(values) // 64 | 1]
                saved.append((some, some.clone()))
                some.fill_(-1)

        def hand_over() -> None:
            for some, values in saved:
                some.copy_(values)

        return hand_over


def without_repeats(tensor: Tensor) -> Tensor:
    """An expanded tensor's memory, as a view that can be written to."""
    if 0 not in (strides := tensor.stride()):
        return tensor
    return tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]


def storage_of(buffer: Tensor, start: int, end: int) -> torch.UntypedStorage:
    """Part of a byte buffer as a storage of its own, so that offsets within it stay as they are."""
    shift = buffer.storage_offset()
    return buffer.untyped_storage()[shift + start : shift + end]


def view_like(storage: torch.UntypedStorage, model: Tensor) -> Tensor:
    view = model.new_empty(0).set_(storage, model.storage_offset(), model.shape, model.stride())
    view = view.conj() if model.is_conj() else view
    return torch._neg_view(view) if model.is_neg() else view


def _is_pinned(tensor: Tensor) -> bool:
    return tensor.is_cpu and torch.cuda.is_initialized() and tensor.is_pinned()


def _elsewhere(buffer: Tensor) -> Tensor:
    return _shifted(buffer.numel(), buffer.device, _is_pinned(buffer))


def _shifted(size: int, device: torch.device, pinned: bool) -> Tensor:
    block = torch.empty(size + _SHIFTS[-1], dtype=torch.uint8, device=device, pin_memory=pinned)
    return block.narrow(0, _chance.choice(_SHIFTS), size)
