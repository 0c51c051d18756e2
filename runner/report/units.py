"""Numbers and labels as people read them."""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

BLANK = "–"

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
_BYTE_UNITS = (("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10), ("B", 1.0))
_ENERGY_UNITS = (("J", 1.0), ("mJ", 1e-3), ("µJ", 1e-6))
_RATE = "_per_s"
_SUFFIXES = {"_s": _TIME_UNITS, "_bytes": _BYTE_UNITS, "_j": _ENERGY_UNITS}
_PLAIN_SUFFIXES = {"_pct": "%", "_mhz": " MHz", "_w": " W", "_c": " °C", "_db": " dB"}


def is_blank(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def significant(value: float, digits: int = 3) -> str:
    if not value or not math.isfinite(value) or abs(value) < 1e-3:
        return f"{value:.{digits - 1}g}"
    return f"{value:.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def _scaled(value: float, units: tuple[tuple[str, float], ...]) -> str:
    name, scale = next((unit for unit in units if abs(value) >= unit[1]), units[-1])
    return f"{significant(value / scale)} {name}"


def seconds(value: float) -> str:
    return BLANK if is_blank(value) else _scaled(value, _TIME_UNITS)


def printable(text: Any) -> str:
    """What could move the cursor, start a row, turn the text around or not encode is a space."""
    return _UNPRINTABLE.sub(" ", str(text))


def heading(column: str) -> str:
    if column.endswith(_RATE):
        return column.removesuffix(_RATE).replace("_", " ") + "/s"
    suffix = next((s for s in (*_SUFFIXES, *_PLAIN_SUFFIXES) if column.endswith(s)), "")
    name = column.removesuffix(suffix).replace("_", " ")
    return f"of {name}" if column in ("peak_pct", "copy_pct", "bandwidth_pct") else name


def cell(column: str, value: Any) -> str:
    """A value in the unit that its column's name ends with."""
    if is_blank(value):
        return BLANK
    if isinstance(value, bool) or not isinstance(value, int | float):
        return printable(value)
    if column.endswith(_RATE):
        return significant(value)
    if column.endswith("speedup"):
        return f"{value:.2f}×"
    for suffix, units in _SUFFIXES.items():
        if column.endswith(suffix):
            return _scaled(value, units)
    if column.endswith("error") or column == "kl":
        return f"{value:.1e}" if value else "0"
    unit = next((unit for suffix, unit in _PLAIN_SUFFIXES.items() if column.endswith(suffix)), "")
    return (f"{value:.0f}" if float(value).is_integer() else significant(value)) + unit


def label(value: Any) -> str:
    """A key's value as it was typed."""
    if is_blank(value):
        return BLANK
    if isinstance(value, str) and value.startswith('{"'):
        with suppress(ValueError):  # Params are shorter without their JSON.
            value = " ".join(f"{key}={each}" for key, each in json.loads(value).items())
    return f"{value:.15g}" if isinstance(value, float) else printable(value)


def row_name(columns: Mapping[str, Any], names: Sequence[str]) -> str:
    return " ".join(label(columns[name]) for name in names if not is_blank(columns.get(name)))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command_for(verb: str, run: Path) -> str:
    """A command that can be pasted into a shell."""
    return f"python -m runner {verb} {shlex.quote(str(run))}"
