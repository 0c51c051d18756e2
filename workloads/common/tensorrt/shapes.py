"""Which axes of an engine's inputs are the length, and which profile takes a given length."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from runner import Skip

from .rules import Axis, EngineError, InputRule, Profile

#: An input's axes, each a size or the length.
Template = tuple[int | Literal["L"], ...]
#: For each input, the sizes that one optimization profile allows on each axis.
Bounds = Mapping[str, Sequence[Profile]]


@dataclass(frozen=True)
class Varying:
    """An axis of open size. Axes of one `kind` (a range, or a name in ONNX) vary alike."""

    kind: Hashable


def sized(template: Template, length: int) -> tuple[int, ...]:
    return tuple(length if axis == "L" else axis for axis in template)


def declared_axes(profiles: Sequence[Bounds]) -> dict[str, list[int | Varying]]:
    """An engine's axes: a size where every profile allows that one alone."""

    def axis(spans: Sequence[Profile]) -> int | Varying:
        ranges = tuple((span.min, span.max) for span in spans)
        sizes = {size for ends in ranges for size in ends}
        return sizes.pop() if len(sizes) == 1 else Varying(ranges)

    return {
        name: [axis(spans) for spans in zip(*(bounds[name] for bounds in profiles), strict=True)]
        for name in profiles[0]
    }


def find_templates(
    declared: Mapping[str, Sequence[int | Varying]], rules: Mapping[str, InputRule]
) -> dict[str, Template]:
    """Settle every axis. One that the rules leave open is L only if nothing else could be."""
    merged = {name: _apply(name, axes, rules.get(name)) for name, axes in declared.items()}
    named_length = {
        axis
        for name, axes in declared.items()
        for axis, choice in zip(axes, merged[name], strict=True)
        if choice == "L"
    }
    open_axes = {
        name: [axis for axis in axes if isinstance(axis, Varying)] for name, axes in merged.items()
    }
    length_kinds = named_length or {axis for axes in open_axes.values() for axis in axes}
    if not length_kinds:
        name = max(declared, key=lambda name: len(declared[name]), default="NAME")
        raise EngineError(
            f"no input has an axis that varies ({_show_all(declared)}): "
            f"say which is L in workload.inputs.{name}.shape"
        )
    one_candidate = bool(named_length) or len(length_kinds) == 1
    unclear = {
        name: merged[name]
        for name, axes in open_axes.items()
        if axes and not (one_candidate and len(axes) == 1 and axes[0] in length_kinds)
    }
    if unclear:
        raise EngineError(
            f"can't work out the shape of {_show_all(unclear)}: give a size or L for each ? in "
            f"workload.inputs.{next(iter(unclear)) if len(unclear) == 1 else 'NAME'}.shape"
        )
    return {
        name: tuple(axis if isinstance(axis, int) else "L" for axis in axes)
        for name, axes in merged.items()
    }


def length_profiles(
    templates: Mapping[str, Template], profiles: Sequence[Bounds]
) -> dict[int, Profile]:
    """The lengths that each profile takes, by index, without profiles that take none."""
    usable, objections = {}, []
    for index, bounds in enumerate(profiles):
        axes = [
            (f"axis {position} of {name}", axis, span)
            for name, template in templates.items()
            for position, (axis, span) in enumerate(zip(template, bounds[name], strict=True))
        ]
        misfits = [
            f"{_show_range(span)} on {where}, not {axis}"
            for where, axis, span in axes
            if axis != "L" and not span.min <= axis <= span.max
        ]
        spans = [span for _, axis, span in axes if axis == "L"]
        low, high = max(span.min for span in spans), min(span.max for span in spans)
        if low > high:
            misfits.append(
                " and ".join(f"{_show_range(s)} on {w}" for w, axis, s in axes if axis == "L")
                + ", so they can't all be L"
            )
        if misfits:
            objections.append(f"profile {index} takes {misfits[0]}")
        else:
            usable[index] = Profile(low, min(max(spans[0].opt, low), high), high)
    if not usable:
        raise EngineError(f"{'; '.join(objections)}: change the shape in workload.inputs")
    return usable


def choose_profile(profiles: Mapping[int, Profile], length: int) -> int:
    """Of the profiles that take the length, the one tuned nearest to it."""
    fitting = [index for index, span in profiles.items() if span.min <= length <= span.max]
    if not fitting:
        ranges = ", ".join(map(_show_range, profiles.values()))
        noun = "profile" if len(profiles) == 1 else "profiles"
        raise Skip(f"L is outside the engine's {noun}: {ranges}")
    return min(fitting, key=lambda index: abs(math.log(max(profiles[index].opt, 1) / length)))


def _apply(
    name: str, axes: Sequence[int | Varying], rule: InputRule | None
) -> list[Axis | Varying]:
    if rule is None or rule.shape is None:
        return list(axes)
    conflict = len(rule.shape) != len(axes) or any(
        isinstance(axis, int) and isinstance(choice, int) and axis != choice
        for axis, choice in zip(axes, rule.shape, strict=True)
    )
    if conflict:
        raise EngineError(
            f"the model has {_show(name, axes)}, but workload.inputs.{name}.shape "
            f"is {_show('', rule.shape)}"
        )
    return [
        axis if choice is None else choice for axis, choice in zip(axes, rule.shape, strict=True)
    ]


def _show(name: str, axes: Sequence[Axis | Varying]) -> str:
    words = ["?" if isinstance(a, Varying) else "null" if a is None else str(a) for a in axes]
    return f"{name}[{','.join(words)}]"


def _show_all(inputs: Mapping[str, Sequence[Axis | Varying]]) -> str:
    return ", ".join(_show(name, axes) for name, axes in inputs.items())


def _show_range(span: Profile) -> str:
    return f"{span.min} only" if span.min == span.max else f"{span.min} to {span.max}"
