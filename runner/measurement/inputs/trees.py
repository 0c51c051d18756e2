"""Finds and replaces the tensors in inputs and outputs, however they are nested.

Containers are read through their base classes, so that none can compute its items on demand.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from runner.measurement.inputs.objects import arrays_in, copy_object, is_object

Path = tuple[Any, ...]

_LEAVES = frozenset({Tensor, Parameter, int, float, bool, str, type(None), np.ndarray})
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def children(value: Any) -> dict[Any, Any] | None:
    """By key, field or position. None for a value that is no container."""
    if type(value) in _LEAVES:
        return None
    if isinstance(value, Tensor):
        if not is_wrapper(value):
            return None
        return {name: getattr(value, name) for name in value.__tensor_flatten__()[0]}  # type: ignore[attr-defined]
    for base in (tuple, list):
        if isinstance(value, base):
            return dict(enumerate(base.__iter__(value)))  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return dict(dict.items(value) if isinstance(value, dict) else value.items())
    return arrays_in(value) if is_object(value) else None


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is a subclass made of other tensors, as a quantized weight is."""
    return hasattr(type(tensor), "__tensor_flatten__")


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and all that it holds."""
    yield path, value
    for key, child in (children(value) or {}).items():
        yield from walk(child, (*path, key))


def named_tensors(value: Any, path: Path = ()) -> list[tuple[Path, Tensor]]:
    """NumPy's arrays are among them, as tensors of the same memory."""
    if type(value) is Tensor:
        return [(path, value)]
    found = ((at, _as_tensor(item)) for at, item in walk(value, path))
    return [(at, item) for at, item in found if isinstance(item, Tensor) and not is_wrapper(item)]


def _as_tensor(value: Any) -> Any:
    if type(value) is not np.ndarray or value.dtype.kind not in "biufc":
        return value
    suits_torch = value.flags.writeable and min(value.strides, default=0) >= 0
    return torch.from_numpy(value) if suits_torch and value.dtype.isnative else value


def tensors_in(value: Any) -> list[Tensor]:
    return [tensor for _, tensor in named_tensors(value)]


def is_dense(tensor: Tensor) -> bool:
    """Whether its storage, shape and strides say where all of its values are."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    if type(tensor) is not Tensor:
        tensor = plain(tensor)
    special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return not special and tensor.layout == torch.strided and tensor.numel() > 0


def plain(tensor: Tensor) -> Tensor:
    """The same memory, outside autograd, and past whatever a subclass or an instance overrides."""
    if type(tensor) is Tensor:
        return torch.detach(tensor)
    with torch._C.DisableTorchFunctionSubclass():
        return torch.detach(tensor)


def dense_tensors(value: Any) -> list[Tensor]:
    return [plain(tensor) for tensor in tensors_in(value) if is_dense(tensor)]


def total_bytes(value: Any) -> int:
    return sum(tensor.nbytes for tensor in dense_tensors(value))


def bits(tensor: Tensor) -> Tensor:
    """An integer view of its memory, in which NaN equals itself and -0 differs from 0."""
    stored = torch._neg_view(tensor) if tensor.is_neg() else tensor
    if stored.is_complex():
        stored = torch.view_as_real(stored.conj() if stored.is_conj() else stored)
    return stored.view(_INTEGER_OF_SIZE[stored.element_size()])


def map_tensors(function: Callable[[Tensor], Tensor], value: Any, copy_all: bool = False) -> Any:
    """A copy of `value` with each tensor replaced.

    Lists, dicts and objects that hold no tensor are copied only with `copy_all`.
    """
    #: By id. Each original is kept too, so that no other can get its id.
    made: dict[int, tuple[Any, Any]] = {}

    def mapped(item: Any) -> Any:
        if id(item) not in made:
            made[id(item)] = item, anew(item)
        return made[id(item)][1]

    def anew(item: Any) -> Any:
        if (old := children(item)) is None:
            if isinstance(tensor := _as_tensor(item), Tensor):
                return function(tensor) if tensor is item else function(tensor).numpy()
            has_state = isinstance(item, np.ndarray | torch.Generator | set)
            return copy.deepcopy(item) if copy_all and has_state else item
        new = {key: mapped(child) for key, child in old.items()}
        is_same = all(new[key] is old[key] for key in old)
        if is_same and (not copy_all or isinstance(item, tuple | Tensor)):
            return item
        return _rebuilt(item, old, new)

    try:
        return mapped(value)
    finally:
        made.clear()  # The two functions refer to each other, so only the collector would free it.


def _rebuilt(value: Any, old: dict[Any, Any], new: dict[Any, Any]) -> Any:
    if isinstance(value, Tensor):
        _, context = value.__tensor_flatten__()  # type: ignore[attr-defined]
        made = type(value).__tensor_unflatten__(new, context, value.size(), value.stride())  # type: ignore[attr-defined]
        return like(value, made)
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(new.values())
    if not isinstance(value, Mapping | list):
        return copy_object(value, {id(old[key]): new[key] for key in old})
    changed = {key: child for key, child in new.items() if child is not old[key]}
    if not hasattr(value, "__setitem__"):
        return new if changed else value
    made = copy.copy(value)
    for key, child in changed.items():
        made[key] = child  # type: ignore[index]
    return made


def like(original: Tensor, made: Tensor) -> Tensor:
    """`made` with the class, the attributes and the need for gradients of `original`."""
    if type(original) is Parameter:
        made = Parameter(made, requires_grad=False)
    elif type(made) is not type(original):
        made = made.as_subclass(type(original))
    vars(made).update(vars(original) | vars(made))
    return made.requires_grad_() if original.requires_grad else made


def describe(path: Path) -> str:
    """As one would index it: 'cache'[0]."""
    return f"{path[0]!r}{''.join(f'[{key!r}]' for key in path[1:])}" if path else ""


def is_float(tensor: Tensor) -> bool:
    """Whether it holds floats that torch can compute with, which it can't with packed ones."""
    return tensor.is_floating_point() and "float4" not in str(tensor.dtype)


def is_whole(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())
