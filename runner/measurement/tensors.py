"""Finds, copies and poisons the tensors in a call's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def _bits(value: Any) -> list[torch.Tensor]:
    """Integer views of the dense tensors, in which NaN equals itself and -0 differs from 0."""
    dense = (t.detach() for t in tensors_in(value) if t.layout == torch.strided and t.numel())
    real = (torch.view_as_real(t) if t.is_complex() else t for t in dense)
    return [tensor.view(_INTEGER_OF_SIZE[tensor.element_size()]) for tensor in real]


class Inputs:
    """A case's inputs with a copy, to see whether a call changed them and to undo that."""

    def __init__(self, inputs: Any) -> None:
        self.live = list(tensors_in(inputs))
        self.layouts = [self._layout(tensor) for tensor in self.live]
        self.bits = _bits(inputs)
        self.copies = [tensor.clone() for tensor in self.bits]
        self.nbytes = sum(tensor.nbytes for tensor in self.bits)

    @staticmethod
    def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
        if tensor.layout != torch.strided:
            return ()
        return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()

    @torch.inference_mode()
    def restore(self) -> bool:
        """Undo any change, and say whether there was one."""
        changed = False
        for tensor, layout in zip(self.live, self.layouts, strict=True):
            if self._layout(tensor) != layout:
                tensor.set_(*layout)
                changed = True
        for tensor, copy in zip(self.bits, self.copies, strict=True):
            if not torch.equal(tensor, copy):
                tensor.copy_(copy)
                changed = True
        return changed

    @torch.inference_mode()
    def poison(self, output: Any) -> set[int]:
        """Set every bit of an output, which makes floats NaN, and return its addresses.

        The allocator hands freed memory to the next call. If a right answer were left there, a
        kernel that skips a tile would pass.
        """
        shared = {tensor.untyped_storage().data_ptr() for tensor in self.bits}
        addresses = set()
        for tensor in _bits(output):
            if tensor.untyped_storage().data_ptr() not in shared:
                tensor.fill_(-1)
                addresses.add(tensor.data_ptr())
        return addresses
