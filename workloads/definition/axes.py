"""From a line's variable axes to the shape of every tensor."""

from __future__ import annotations

from collections.abc import Mapping

from simpleeval import InvalidExpression, simple_eval

from runner import BadInput

from .formats import Definition, TensorSpec

_UNREADABLE = (
    InvalidExpression,
    SyntaxError,
    ValueError,
    TypeError,
    ArithmeticError,
    RecursionError,
)


def resolve_axes(definition: Definition, given: Mapping[str, int]) -> dict[str, int]:
    values = {}
    for name, axis in definition.axes.items():
        value = axis.value if axis.type == "const" else given.get(name)
        if axis.type != "expr":
            if value is None:
                raise BadInput(f"The {axis.type} axis '{name}' has no value.")
            values[name] = value
    for name, axis in definition.axes.items():
        if axis.type == "expr":
            try:
                length = simple_eval(axis.expression.strip(), names=values, functions={})
                if not 0 <= length < 2**63 or length != int(length):
                    raise ValueError("that is no length")
            except _UNREADABLE as error:
                raise BadInput(
                    f"Axis '{name}' = {axis.expression[:80]} gives no length. Use numbers, "
                    "other axes and arithmetic."
                ) from error
            values[name] = int(length)
    return values


def shape_of(spec: TensorSpec, axes: Mapping[str, int]) -> tuple[int, ...]:
    names = [str(name) for name in spec.shape or ()]
    for name in names:
        if name not in axes and not name.isdecimal():
            raise BadInput(f"A shape names '{name}', and the axes are {', '.join(axes)}.")
    return tuple(axes[name] if name in axes else int(name) for name in names)
