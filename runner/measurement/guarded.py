"""Memory with guard bands, which show a write just outside a tensor."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from runner.measurement.trees import bits, is_dense, like, map_tensors, plain, tensors_in

GUARD_BYTES = 4096

_PATTERN = 0xA5  # Small and finite in every float type.
_ALIGNMENT = 512  # As torch's own allocations have.
#: An allocator hands a freed block out again, so the data starts at one of many places in it.
_SHIFTS = range(0, 64 * 1024, 1024)
_MOST_HELD_BYTES = 2**30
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

    def copy(self) -> Guarded:
        """Another like it, elsewhere. Its bands are copied with the data, in one launch."""
        other = copy.copy(self)
        other.buffers = [
            _shifted(len(buffer), buffer.device, _is_pinned(buffer)).copy_(buffer)
            for buffer in self.buffers
        ]
        other.places = {
            self.buffers[place.buffer].data_ptr() + place.start: place
            for place in self.places.values()
        }
        other._point(self.inputs)
        return other

    def _point(self, inputs: Mapping[Any, Any]) -> None:
        """Make `self.inputs` like these, whose values are already in the buffers."""
        made = _linked_by_autograd(tensors_in(inputs))

        def copy_once(tensor: Tensor) -> Tensor:
            if id(tensor) not in made:
                made[id(tensor)] = self._copy_of(tensor)
            return made[id(tensor)]

        self.inputs: dict[Any, Any] = map_tensors(copy_once, dict(inputs))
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
            buffer[filled : place.start].fill_(_PATTERN)
            _storage(buffer, place.start, place.end).copy_(tensor.untyped_storage())
            filled = place.end
        buffer[filled:].fill_(_PATTERN)
        self.buffers.append(buffer)

    def _copy_of(self, original: Tensor) -> Tensor:
        if not is_dense(original):
            copyable = type(original) in (Tensor, torch.nn.Parameter)
            return like(original, original.detach().clone()) if copyable else original
        tensor = plain(original)
        place = self.places[tensor.untyped_storage().data_ptr()]
        storage = _storage(self.buffers[place.buffer], place.start, place.end)
        return like(original, _view(storage, tensor))

    def _layouts(self) -> list[Any]:
        dense = map(plain, filter(is_dense, tensors_in(self.inputs)))
        return [(tensor.data_ptr(), tensor.shape, tensor.stride()) for tensor in dense]

    def bytes_of(self, place: _Place) -> Tensor:
        return self.buffers[place.buffer][place.start : place.end]

    def places_of(self, keys: Collection[Any]) -> set[int]:
        """The indices of the places that these inputs lie in."""
        tensors = filter(is_dense, tensors_in([self.inputs.get(key) for key in keys]))
        wanted = {plain(tensor).untyped_storage().data_ptr() for tensor in tensors}
        places = enumerate(self.places.values() if wanted else ())
        return {index for index, place in places if self.bytes_of(place).data_ptr() in wanted}

    def restore(self, original: Guarded, indices: Collection[int]) -> None:
        places = list(self.places.values())
        for place in (places[index] for index in indices):
            self.bytes_of(place).copy_(original.bytes_of(place))

    def holds(self, tensor: Tensor) -> bool:
        address = tensor.data_ptr()
        return any(0 <= address - buffer.data_ptr() < len(buffer) for buffer in self.buffers)

    def damage(self, original: Guarded) -> str:
        """How this copy has come to differ from what it was made of. Empty if it hasn't."""
        if self._layouts() != self.layouts:
            return "The call changed its inputs' shapes or strides."
        pairs = zip(self.buffers, original.buffers, strict=True)
        if all(torch.equal(now.view(torch.int64), then.view(torch.int64)) for now, then in pairs):
            return ""
        for place in self.places.values():
            if not torch.equal(self.bytes_of(place), original.bytes_of(place)):
                return (
                    f"The call changed its inputs. If it may update input {place.key!r}, "
                    "list that in the case's `mutates`."
                )
        return "The call wrote just outside one of its inputs."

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


class GuardedAllocations(TorchDispatchMode):
    """Gives guard bands to what a call allocates, and fills what it leaves empty with NaN."""

    _EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
    _FILLED = ("zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full")
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.bands: list[Tensor] = []
        self.held_bytes, self.overran = 0, False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        name = func.__name__.partition(".")[0]
        guardable = name in self._EMPTY + self._FILLED and type(made) is Tensor and is_dense(made)
        if not guardable or "out" in (kwargs or {}) or (kwargs or {}).get("pin_memory"):
            return made
        if self.held_bytes > _MOST_HELD_BYTES:
            self.overrun()
        end = GUARD_BYTES + made.untyped_storage().nbytes()
        self.held_bytes += end
        buffer = made.new_empty(end + GUARD_BYTES, dtype=torch.uint8)
        guarded = _view(_storage(buffer, GUARD_BYTES, end), made)
        if name in self._FILLED:
            guarded.copy_(made)
        elif made.is_floating_point():
            bits(guarded).fill_(-1)
        self.bands += [band.fill_(_PATTERN) for band in (buffer[:GUARD_BYTES], buffer[end:])]
        return guarded

    def overrun(self) -> bool:
        """Check the bands so far, and let go of them."""
        self.overran |= any(bool((band != _PATTERN).any()) for band in self.bands)
        self.bands, self.held_bytes = [], 0
        return self.overran


def _is_pinned(tensor: Tensor) -> bool:
    return tensor.is_cpu and torch.cuda.is_initialized() and tensor.is_pinned()


def _shifted(size: int, device: torch.device, pinned: bool) -> Tensor:
    block = torch.empty(size + _SHIFTS[-1], dtype=torch.uint8, device=device, pin_memory=pinned)
    return block.narrow(0, _chance.choice(_SHIFTS), size)


def _linked_by_autograd(tensors: list[Tensor]) -> dict[int, Tensor]:
    """By id, the inputs that a copy would cut from each other, as a result and its leaf."""
    given, nodes = set(map(id, tensors)), [t.grad_fn for t in tensors if t.grad_fn]
    seen = set(nodes)
    while nodes:
        node = nodes.pop()
        if id(getattr(node, "variable", None)) in given:
            return {id(tensor): tensor for tensor in tensors if tensor.requires_grad}
        nodes += (new := {earlier for earlier, _ in node.next_functions if earlier} - seen)
        seen |= new
    return {}


def _storage(buffer: Tensor, start: int, end: int) -> torch.UntypedStorage:
    """Part of a byte buffer as a storage of its own, so that offsets within it stay as they are."""
    shift = buffer.storage_offset()
    return buffer.untyped_storage()[shift + start : shift + end]


def _view(storage: torch.UntypedStorage, model: Tensor) -> Tensor:
    return model.new_empty(0).set_(storage, model.storage_offset(), model.shape, model.stride())
