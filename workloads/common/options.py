"""Checks a workload's keys against the annotations of its constructor."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from runner import BadInput

Constructor = TypeVar("Constructor", bound=Callable[..., None])

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Limit = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Text = Annotated[str, Meta(min_length=1)]


def checks_options(constructor: Constructor) -> Constructor:
    @functools.wraps(constructor)
    def checked(self: object, *values: Any, **options: Any) -> None:
        names = list(inspect.signature(constructor).parameters)[1:]
        constructor(
            self, **converted(constructor, dict(zip(names, values, strict=False)) | options)
        )

    return cast(Constructor, checked)


def converted(annotated: Any, options: dict[str, Any]) -> dict[str, Any]:
    kinds, found = get_type_hints(annotated, include_extras=True), {}
    for key, value in options.items():
        if key not in kinds:
            raise BadInput(f"There is no key workload.{key}. `python -m runner list` shows them.")
        try:
            found[key] = msgspec.convert(msgspec.to_builtins(value, enc_hook=os.fspath), kinds[key])
        except msgspec.ValidationError as error:
            choices = ", ".join(map(str, _choices(kinds[key])))
            advice = f"Choose from: {choices}" if choices else error
            raise BadInput(f"workload.{key} is {value!r}. {advice}.") from None
    return found


def _choices(kind: Any) -> Iterator[object]:
    if get_origin(kind) is Literal:
        yield from get_args(kind)
    else:
        for part in get_args(kind):
            yield from _choices(part)
