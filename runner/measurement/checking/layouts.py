"""Catches a call that leaves out the copy by which the reference gives its output a layout.

Other strides are no fault in themselves: torch's own attention back ends differ in theirs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from runner.measurement.checking.watching import Watch, watched
from runner.measurement.inputs.calls import Outcome
from runner.measurement.inputs.trees import dense_tensors, is_dense

_aten = torch.ops.aten


def order_of(tensor: Tensor) -> list[int]:
    """Its axes, from the one whose steps in memory are longest."""
    axes = (axis for axis, length in enumerate(tensor.shape) if length > 1)
    return sorted(axes, key=lambda axis: -tensor.stride()[axis]) if is_dense(tensor) else []


def laid_out_anew(answer: Callable[[], Outcome]) -> set[tuple[int, ...]]:
    """The shapes of the outputs that it copies into another order."""
    with watched(copies := _Copies()):
        output = answer().output
    return {tuple(t.shape) for t in dense_tensors(output) if _memory(t) in copies.reordered}


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Copies(Watch):
    def __init__(self) -> None:
        super().__init__()
        #: The tensors are kept, so that no other gets their memory.
        self.reordered: dict[int, Tensor] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        if func in (_aten.clone.default, _aten._to_copy.default, _aten.copy_.default):
            source = args[1] if func is _aten.copy_.default else args[0]
            is_copy = isinstance(source, Tensor) and is_dense(source) and is_dense(made)
            is_copy = is_copy and source.shape == made.shape and 0 not in source.stride()
            if is_copy and (
                order_of(source) != order_of(made) or _memory(source) in self.reordered
            ):
                self.reordered[_memory(made)] = made
        return made
