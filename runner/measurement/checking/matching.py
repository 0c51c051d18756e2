"""Pairs each tensor that a call produced with the reference's."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from runner.measurement.inputs.calls import Outcome
from runner.measurement.inputs.modules import ModuleState
from runner.measurement.inputs.objects import integers_in
from runner.measurement.inputs.trees import (
    Path,
    children,
    dense_tensors,
    describe,
    is_float,
    named_tensors,
    tensors_in,
    walk,
)


class Mismatch(Exception):
    """The output isn't built like the reference's."""


class Pair(NamedTuple):
    #: For messages. Empty for an output that is one tensor.
    name: str
    #: Those under which the case may give it a tolerance.
    keys: tuple[Any, ...]
    got: Tensor
    expected: Tensor
    #: A `number` is an output that is no tensor, and a `part` is some of another pair's values.
    kind: Literal["output", "number", "update", "gradient", "part"]
    #: What an updated tensor held before the call.
    before: Tensor | None = None


def output_pairs(got: Outcome, expected: Outcome) -> Iterator[Pair]:
    if expected.updated and _is_echo(expected) and (got.output is None or expected.output is None):
        return
    positions, names = (
        list(children(expected.output) or ()),
        getattr(expected.output, "_fields", ()),
    )
    real = {id(value) for _, value in walk(got.output) if isinstance(value, Tensor)}
    for path, one, other in _match(_as_tensors(got.output), _as_tensors(expected.output), ()):
        position = positions.index(path[0]) if path else 0
        keys = (*path[:1], position, *names[position : position + 1])
        name = f"Output {describe(path)}" if path else ""
        yield Pair(name, keys, one, other, "output" if id(one) in real else "number")


def _is_echo(expected: Outcome) -> bool:
    """Where the reference returns just what it updates, a call may return nothing."""
    updated = {tensor.data_ptr() for tensor in dense_tensors(expected.updated)}
    return {tensor.data_ptr() for tensor in dense_tensors(expected.output)} <= updated


def _as_tensors(value: Any) -> Any:
    """Plain containers, in which numbers and NumPy's arrays are tensors too."""
    if isinstance(value, int | float | complex | np.ndarray | np.generic):
        array = np.array(value)
        return torch.from_numpy(array) if array.dtype.kind in "biufc" else value
    if (items := children(value)) is None:
        return value
    converted = {key: _as_tensors(item) for key, item in items.items()}
    if all(converted[key] is items[key] for key in items):
        return value
    return list(converted.values()) if isinstance(value, tuple | list) else converted


def effect_pairs(
    got: Outcome, expected: Outcome, inputs: Mapping[Any, Any], state: ModuleState
) -> Iterator[Pair]:
    """The updated inputs, the gradients, and what `got` has of the module's buffers and weights."""
    for key, value in expected.updated.items():
        _check_counters(key, inputs[key], got.updated[key], value)
        earlier = dict(named_tensors(inputs[key], (key,)))
        for path, one, other in _match(got.updated[key], value, (key,)):
            before = earlier.get(path)
            before = before if before is not None and before.shape == other.shape else None
            yield Pair(f"Input {describe(path)}", (key,), one, other, "update", before)
    for name, buffer in got.buffers.items():
        if is_float(other := expected.buffers[name]):  # An integer only counts the calls.
            before = state.buffers[name][1]
            before = before if before.shape == other.shape else None
            yield Pair(f"Buffer '{name}'", (name,), buffer, other, "update", before)
    for leaf, gradient in expected.gradients.items():
        if gradient is None or leaf not in got.gradients:
            continue
        if isinstance(leaf, str):
            name, key = f"The gradient of weight '{leaf}'", f"grad_{leaf}"
        else:
            name, key = f"The gradient of input {describe(leaf)}", f"grad_{leaf[0]}"
        if (given := got.gradients[leaf]) is None and gradient.any():
            raise Mismatch(f"{name} is missing.")
        for _, one, other in _match(gradient if given is None else given, gradient, ()):
            yield Pair(name, (key,), one, other, "gradient")


def check_counters_stay(
    before: Mapping[Any, Any], now: Mapping[Any, Any], updates: Collection[Any]
) -> None:
    """In the inputs that the reference leaves alone. A module's integers are its settings."""
    for key, value in before.items():
        if key not in updates and not isinstance(value, Tensor | torch.nn.Module):
            _check_counters(key, value, now[key], value)


def _check_counters(key: Any, before: Any, got: Any, expected: Any) -> None:
    """Such as a cache's length. A call may add its own, and set flags and private ones."""
    earlier, ours = integers_in(before), integers_in(got)
    for name, number in integers_in(expected).items():
        has_moved = earlier.get(name, number) != number
        is_state = name in earlier and not isinstance(number, bool) and not _is_private(name)
        if (has_moved or is_state) and ours.get(name) != number:
            raise Mismatch(f"Input {key!r}: {name} is {ours.get(name)}, not {number}.")


def _is_private(name: str) -> bool:
    return any(part.startswith("_") for part in name.split("."))


def _match(got: Any, expected: Any, path: Path) -> Iterator[tuple[Path, Tensor, Tensor]]:
    ours, theirs = children(got), children(expected)
    by_position = [isinstance(value, tuple | list) for value in (got, expected)]
    if ours is not None and theirs is not None:
        if not any(by_position):
            for key in (*theirs, *ours):
                if not (key in ours and key in theirs) and tensors_in((ours | theirs)[key]):
                    fault = "is missing" if key in theirs else "is not among the reference's"
                    raise Mismatch(f"Output {describe((*path, key))} {fault}.")
        if not any(by_position) or (all(by_position) and _same_counts(ours, theirs)):
            for key in (key for key in theirs if key in ours):
                yield from _match(ours[key], theirs[key], (*path, key))
            return
    # Containers of different kinds, such as a tuple for a dict, match in order.
    tensors, references = tensors_in(got), named_tensors(expected, path)
    if len(tensors) != len(references):
        where = f" as output {describe(path)}" if path else ""
        found = f"{type(got).__name__} with {len(tensors)} tensors{where}"
        raise Mismatch(f"Returned {found}, not {len(references)}.")
    for tensor, (at, reference) in zip(tensors, references, strict=True):
        yield at, tensor, reference


def _same_counts(ours: dict[Any, Any], theirs: dict[Any, Any]) -> bool:
    counts = ([len(tensors_in(item)) for item in side.values()] for side in (ours, theirs))
    return next(counts) == next(counts)
