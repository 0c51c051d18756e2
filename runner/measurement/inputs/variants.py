"""Sets with other values, made from a set that the workload drew."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from runner.measurement.inputs.guarded import Guarded, without_repeats
from runner.measurement.inputs.sets import InputSet
from runner.measurement.inputs.trees import bits, is_float, plain

#: From a tensor's values and its type to new values, or to None if it is to stay as it is.
Change = Callable[[Tensor, torch.dtype], Tensor | None]

#: Enough to overflow a softmax that doesn't subtract its maximum, and exact in every float type.
_ENLARGEMENT, _ENLARGEMENT_OF_FRACTIONS = 64, 256
#: More would fail honest code whose error is absolute, such as a tanh made from a sigmoid.
_REDUCTION = 4
#: Fewer values may be of one sign by chance, or be a scale.
_FEWEST_SIGNS = 16
_MOST_INPUTS_ALONE = 4
#: Of an fp32 value, in bf16 and in fp16 or tf32.
_FIRST_BITS_LOST = 1 << 15 | 1 << 12


def larger(inputs: InputSet) -> Iterator[InputSet]:
    """All inputs at once, and then each alone, for when one of them has a range of its own."""

    def enlarge(values: Tensor, dtype: torch.dtype) -> Tensor:
        are_fractions = values.abs().max() <= 1
        factor = _ENLARGEMENT_OF_FRACTIONS if are_fractions else _ENLARGEMENT
        return values.mul(factor).clamp_(-torch.finfo(dtype).max, torch.finfo(dtype).max)

    return _together_then_alone(inputs, enlarge)


def of_both_signs(inputs: InputSet) -> Iterator[InputSet]:
    """As `larger`, for the inputs that have values of one sign only."""

    def flip_half(values: Tensor, dtype: torch.dtype) -> Tensor | None:
        has_one_sign = values.min() >= 0 or values.max() <= 0
        if not has_one_sign or values.numel() < _FEWEST_SIGNS or not values.any():
            return None
        return values.where(_uniform(values, inputs.seed) < 0.5, -values)

    return _together_then_alone(inputs, flip_half)


def small_and_negative(inputs: InputSet) -> Iterator[InputSet]:
    """For inputs of both signs. It shows a maximum that starts at 0, a lost mean or a wrong eps."""

    def lower(values: Tensor, dtype: torch.dtype) -> Tensor | None:
        has_both = values.numel() >= _FEWEST_SIGNS and values.min() < 0 < values.max()
        if not has_both or dtype.itemsize == 1:
            return None
        return (values.abs() + values.abs().mean() / _REDUCTION) / -_REDUCTION

    return _together_then_alone(inputs, lower)


def rounded_one_way(inputs: InputSet) -> Iterator[InputSet]:
    """fp32 values that bf16, fp16 and tf32 all round toward zero. No sum averages that out."""

    def lower(values: Tensor, dtype: torch.dtype) -> Tensor | None:
        if dtype != torch.float32:
            return None
        lowered = (values.view(torch.int32) & ~_FIRST_BITS_LOST).view(dtype)
        return lowered.where(values.abs() < torch.finfo(torch.float16).max, values)  # Or a mask.

    # They are within half a percent of the drawn ones, so they get no more slack than those.
    return (replace(each, is_derived=False) for each in _together_then_alone(inputs, lower))


def _shrunk(inputs: InputSet, seed: int) -> InputSet | None:
    def shrink(values: Tensor, dtype: torch.dtype) -> Tensor:
        return values * (0.5 + _uniform(values, seed) / 2)

    return _changed(replace(inputs, seed=seed), _free_keys(inputs), shrink)


def _scaled(inputs: InputSet, seed: int) -> InputSet | None:
    def scale(values: Tensor, dtype: torch.dtype) -> Tensor:
        return values * (0.5 + _uniform(values.new_empty(()), seed) / 4)

    return _changed(replace(inputs, seed=seed), _free_keys(inputs), scale)


def _rolled(inputs: InputSet, seed: int) -> InputSet | None:
    rolled = inputs.varying.copy()
    views = [without_repeats(plain(tensor)) for _, tensor in rolled.tensors]
    # Integers beside floats may be offsets, which only make sense in their order.
    for view in map(bits, list(filter(is_float, views)) or views):
        view.copy_(view.roll(1 + seed % max(view.numel() - 1, 1)))
    return replace(inputs, varying=rolled, seed=seed, is_derived=True) if views else None


#: Ways to make other values from a seed that are likely to be valid too, the best first.
WITHIN_RANGE = (_shrunk, _scaled, _rolled)


def nudged(inputs: InputSet, shares: dict[torch.dtype, float], draw: int) -> InputSet | None:
    """Each float moved by about its type's share. Draws 2n and 2n + 1 move it opposite ways."""
    count = 0

    def nudge(values: Tensor, dtype: torch.dtype) -> Tensor | None:
        nonlocal count
        if dtype not in shares:
            return None
        count += 1
        noise = (_uniform(values, 1000 * (draw // 2) + count) - 0.5) * 12**0.5
        moved = values * (1 + (-1) ** draw * shares[dtype] * noise)
        return moved.clamp_(max=1) if values.max() <= 1 else moved  # They may be probabilities.

    varying = _changed(inputs, inputs.keys, nudge)
    constant = _changed_copy(inputs.constant, inputs.keys, nudge)
    return replace(varying or inputs, constant=constant) if constant else varying


def probe(inputs: InputSet, make: Callable[..., tuple[Any, ...]]) -> InputSet:
    """The set that one of `Case.probes` makes. Keyword and constant inputs stay."""
    case = inputs.case_with(inputs.varying.copy(), inputs.constant.copy())
    given: dict[Any, Any] = {**dict(enumerate(make(*case.inputs, **case.kwargs))), **case.kwargs}
    return replace(inputs, varying=Guarded({key: given[key] for key in inputs.varying.inputs}))


def _free_keys(inputs: InputSet) -> list[Any]:
    fixed = inputs.case.fixed_range
    if fixed is True:
        return []
    keys = (key for key, tensor in inputs.varying.tensors if is_float(tensor))
    return [key for key in dict.fromkeys(keys) if key not in (fixed or ())]


def _together_then_alone(inputs: InputSet, change: Change) -> Iterator[InputSet]:
    keys = _free_keys(inputs)
    if together := _changed(inputs, keys, change):
        yield together
        del together
        for key in keys[:_MOST_INPUTS_ALONE] if len(keys) > 1 else ():
            if alone := _changed(inputs, [key], change):
                yield alone


def _changed(inputs: InputSet, keys: Collection[Any], change: Change) -> InputSet | None:
    varying = _changed_copy(inputs.varying, keys, change)
    return replace(inputs, varying=varying, is_derived=True) if varying else None


def _changed_copy(original: Guarded, keys: Collection[Any], change: Change) -> Guarded | None:
    """In the same layout. Infinities and NaNs stay, as they mark masked or unwritten places."""
    copy = None
    for index, (key, tensor) in enumerate(original.tensors):
        if key not in keys or not is_float(tensor):
            continue
        values = without_repeats(plain(tensor))
        values = values.to(torch.float64 if tensor.itemsize == 8 else torch.float32)
        if (new := change(values.nan_to_num(0, 0, 0), tensor.dtype)) is not None:
            copy = copy or original.copy()
            without_repeats(plain(copy.tensors[index][1])).copy_(
                new.where(values.isfinite(), values)
            )
    return copy


def _uniform(like: Tensor, seed: int) -> Tensor:
    generator = torch.Generator(like.device).manual_seed(seed + 12345)
    return torch.rand(like.shape, generator=generator, dtype=like.dtype, device=like.device)
