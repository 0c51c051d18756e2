"""The command line's overrides, in Hydra's grammar."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType, Quote, QuotedString
from hydra.errors import HydraException

from runner.config.catalog import Catalog
from runner.config.errors import first_line
from runner.config.hydra_internals import plain_value
from runner.config.settings import GROUPS, Axis, Mode, Setting
from runner.config.sizes import MAX_CASES, thousands_note, too_many_cases
from runner.config.yaml_reader import MAX_DEPTH, is_text
from runner.workload import BadInput

_MODES: dict[OverrideType, Mode] = {
    OverrideType.CHANGE: "set",
    OverrideType.ADD: "add",
    OverrideType.FORCE_ADD: "force",
    OverrideType.DEL: "delete",
}


class NeedsMultirun(BadInput):
    """An override is a sweep, but -m wasn't given."""


@dataclass
class Overrides:
    settings: list[Setting] = field(default_factory=list)
    axes: list[Axis] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def keys(self) -> set[str]:
        return {setting.key for setting in self.settings} | {axis.key for axis in self.axes}


def is_hydra_override(text: str) -> bool:
    return re.match(r"[+~]*hydra[./]", text) is not None


def parse_overrides(texts: list[str], multirun: bool, catalog: Catalog | None) -> Overrides:
    parsed = Overrides()
    for text in texts:
        key, override = _parse(text, catalog)
        key, mode = "iterations" if key == "iterations.policy" else key, _MODES[override.type]
        path, written = tuple(key.split(".")), text.partition("=")[2]
        if note := key in ("sizes", "sizes.shapes") and thousands_note(written):
            parsed.notes.append(note)
        # As in Hydra, the last word on a key wins.
        parsed.axes = [axis for axis in parsed.axes if axis.key != key]
        parsed.settings = [s for s in parsed.settings if s.key != key or key not in GROUPS]
        if not override.is_sweep_override():
            parsed.settings.append(Setting(path, _as_written(key, override.value(), written), mode))
            continue
        values = _sweep_values(override)
        if len(spellings := written.split(",")) == len(values) and "(" not in written:
            values = [_as_written(key, *pair) for pair in zip(values, spellings, strict=True)]
        if key == "parallel":
            raise BadInput("parallel can't be swept, as it holds for the whole run.")
        if key == "out":
            raise BadInput("out can't be swept. For a comma in the path, write \"out='a,b'\".")
        if multirun:
            steps = [(value, [Setting(path, value, mode)]) for value in values]
            parsed.axes.append(Axis(key, steps, is_listed=False))
        elif key == "sizes" and override.is_range_sweep():
            parsed.settings.append(Setting(path, values, mode))
        else:
            raise NeedsMultirun(
                f"'{text}' is a sweep. Add -m for a job per value, or write a list in [brackets], "
                f"or put quotes around text that holds a comma. {note or ''}".strip()
            )
    return parsed


def axis_of(key: str, values: Any) -> Axis:
    """One swept key of a config: a list, or text in the command line's grammar."""
    if key in ("out", "parallel") or key.startswith("hydra") or values in ([], None):
        raise BadInput(f"'{key}' can't be swept over {values}.")
    if not isinstance(values, str):
        listed = values if isinstance(values, list) else [values]
        return Axis(key, [(value, [Setting(tuple(key.split(".")), value)]) for value in listed])
    parsed = parse_overrides([f"{key}={values}"], True, None)
    single = (Axis(s.key, [(s.value, [s])], is_listed=False) for s in parsed.settings)
    return parsed.axes[0] if parsed.axes else next(single)


def hydra_axis(key: str, values: Any) -> Axis:
    """Under `hydra.sweeper.params`, a list is one value."""
    return axis_of(
        key, values if isinstance(values, str) else json.dumps(values, ensure_ascii=False)
    )


def _as_written(key: str, value: Any, written: str) -> Any:
    is_number = isinstance(value, int | float) or (value is None and bool(written))
    return written.strip() if is_number and is_text(key, written.strip()) else value


def _parse(text: str, catalog: Catalog | None) -> tuple[str, Override]:
    """Hydra's grammar has no accents outside quotes, and no key that starts with a digit."""
    depths = accumulate((char in "[{") - (char in "]}") for char in text)
    if max(depths, default=0) > MAX_DEPTH:
        key = text.partition("=")[0][:80]
        raise BadInput(
            f"{key} is nested past the limit of {MAX_DEPTH} levels. "
            "Sizes need two at most, as in sizes=[512,[64,32,16]]."
        )
    parser = OverridesParser.create(config_loader=catalog.loader if catalog else None)
    named = re.fullmatch(r"([+~]*)([\w./*-]+)(=.*)?", text, re.DOTALL)
    is_unusual = named and re.search(r"(^|\.)\d|\*|[^\0-\x7f]", named[2])
    usual = f"{named[1]}key{named[3] or ''}" if named and is_unusual else text
    try:
        override = parser.parse_overrides([usual])[0]
    except HydraException as error:
        key, equals, value = usual.partition("=")
        if (
            equals
            and re.fullmatch(r"[^\[\]{}()]*['\"][^\[\]{}()]*", value)
            and value[0] not in "'\""
        ):
            quoted = QuotedString(value, Quote.double).with_quotes()
            typed = shlex.quote(f"{text.partition('=')[0]}={quoted}")
            raise BadInput(
                f"Text that holds a quote needs quotes of its own. Type: {typed}"
            ) from None
        if not equals or re.search(r"^\w+\(|['\"\\]", value):
            raise BadInput(f"Can't read '{text}' as KEY=VALUE: {first_line(error)}.") from None
        is_plain = not re.search(r"[\[\]{},]", value)
        words = r".+" if is_plain else r"[^\[\]{},]*[^\0-\x7f][^\[\]{},]*"
        try:
            quoted = re.sub(
                words, lambda word: f"'{word[0] if is_plain else word[0].strip()}'", value
            )
            override = parser.parse_overrides([f"{key}={quoted}"])[0]
        except HydraException:
            raise BadInput(f"Can't read '{text}' as KEY=VALUE: {first_line(error)}.") from None
    if override.package is not None:
        raise BadInput(f"'{text}': the config groups have fixed packages. Remove the @ part.")
    return named[2] if named and is_unusual else override.key_or_group, override


def _sweep_values(override: Override) -> list[Any]:
    if not override.is_discrete_sweep():
        raise BadInput(f"'{override.input_line}' has no end of values. List them, or use range().")
    try:
        values = list(islice(override.sweep_iterator(), MAX_CASES + 1))
    except (HydraException, ValueError) as error:
        raise BadInput(f"'{override.input_line}': {first_line(error)}.") from None
    if len(values) > MAX_CASES:
        raise too_many_cases(override.key_or_group)
    if not values:
        raise BadInput(f"'{override.input_line}' sweeps over no values.")
    return [plain_value(value) for value in values]
