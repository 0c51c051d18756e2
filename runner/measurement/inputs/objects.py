"""Objects among inputs and outputs, such as a module or a cache: their contents and copies."""

from __future__ import annotations

import copy
import inspect
from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SEQUENCES = (list, tuple, deque)
#: What a copy must have of its own, though it has no attributes to look into.
_COPIED = (*_SEQUENCES, dict, set, bytearray, np.ndarray, torch.Generator, MethodType, partial)


def is_object(value: Any) -> bool:
    """Whether it keeps state in attributes. Code doesn't, and nor does the owner of a handle."""
    kind = type(value)
    if isinstance(value, Tensor | type | Enum | partial) or inspect.ismodule(value):
        return False
    has_attributes = hasattr(value, "__dict__") or bool(getattr(kind, "__slots__", ()))
    return has_attributes and not inspect.isroutine(value) and not hasattr(kind, "__del__")


def arrays_in(value: Any) -> dict[str, Tensor | np.ndarray]:
    """By dotted name."""
    if isinstance(value, torch.nn.Module):
        return {**dict(value.named_parameters()), **dict(value.named_buffers())}
    return {name: node for name, node in _nodes(value) if isinstance(node, Tensor | np.ndarray)}


def integers_in(value: Any) -> dict[str, int]:
    """By dotted name."""
    items = ((f"{at}.{k}", v) for at, node in _nodes(value) for k, v in _contents(node).items())
    return {name.lstrip("."): item for name, item in items if isinstance(item, int)}


def copy_object(value: Any, replacements: dict[int, Any]) -> Any:
    """With its arrays replaced, by their ids. One that refuses to be copied is shared."""
    memo = dict(replacements)
    for _, node in _nodes(value):
        if not (is_object(node) or isinstance(node, (Tensor, *_COPIED))):
            memo[id(node)] = node
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError, copy.Error):
        return value


class Structure:
    """What the lists, dicts and objects within a value hold now, apart from tensors' values."""

    def __init__(self, value: Any) -> None:
        nodes = [node for _, node in _nodes(value)]
        self._contents = [(node, _contents(node)) for node in nodes if _is_mutable(node)]
        self._states = [(n, n.get_state()) for n in nodes if isinstance(n, torch.Generator)]

    def has_changed(self) -> bool:
        def differs(now: dict[Any, Any], then: dict[Any, Any]) -> bool:
            return now.keys() != then.keys() or any(now[key] is not then[key] for key in now)

        moved = any(not torch.equal(node.get_state(), state) for node, state in self._states)
        return moved or any(differs(_contents(node), then) for node, then in self._contents)

    def restore(self) -> None:
        for generator, state in self._states:
            generator.set_state(state)
        for node, contents in self._contents:
            if isinstance(node, list | deque):
                node.clear()
                node.extend(contents.values())
            elif isinstance(node, dict):
                node.clear()
                node.update(contents)
            else:
                for name in _contents(node).keys() - contents.keys():
                    object.__delattr__(node, name)
                for name, item in contents.items():
                    object.__setattr__(node, name, item)


def _is_mutable(value: Any) -> bool:
    return isinstance(value, list | deque | dict) or is_object(value)


def _contents(value: Any) -> dict[Any, Any]:
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if not is_object(value):
        return {}
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    filled = {
        name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)
    }
    return {**getattr(value, "__dict__", {}), **filled}


def _nodes(value: Any) -> Iterator[tuple[str, Any]]:
    """All that can be reached from it, once, as objects may refer to each other in circles."""
    pending, seen = deque([("", value)]), set()
    while pending:
        name, node = pending.popleft()
        if id(node) not in seen:
            seen.add(id(node))
            yield name, node
            pending += ((f"{name}.{key}".lstrip("."), v) for key, v in _contents(node).items())
