"""Builds a table from items and a list of fields, and has the fields that many tables share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from runner.report import units
from runner.report.page.blocks import Cell, Heading, Table, Tone
from runner.report.page.entries import LEAST_MARGIN, Entry
from runner.report.page.phrases import without_folders
from runner.report.selection import varying
from runner.store.records import Status


@dataclass
class Field:
    title: str
    #: Gets an item, or for a key the item's entry.
    read: Callable[[Any], Cell | str]
    kind: Any = "number"
    role: Any = ""


def table(
    name: str,
    items: Sequence[Any],
    fields: Iterable[Field],
    parts: Sequence[str] = (),
    in_details: bool = False,
) -> Table:
    """An item is an entry, or a tuple that starts with one. Empty columns are left out."""
    entries = [item if isinstance(item, Entry) else item[0] for item in items]
    headings, columns = [], []
    for each in fields:
        cells = list(map(each.read, entries if each.role == "key" else items))
        if any(cell not in ("", units.BLANK) for cell in cells):
            headings.append(Heading(each.title, each.kind, each.role))
            columns.append(cells)
    lines = [(entry.number, cells) for entry, *cells in zip(entries, *columns, strict=True)]
    return Table(name, headings, lines, list(parts), in_details)


def number(column: str, value: float | None, tone: Tone = "") -> Cell | str:
    """In the unit that the column's name ends with."""
    if value is None or units.is_blank(value):
        return units.BLANK
    return Cell(units.cell(column, value), float(f"{value:.7g}"), tone)


def metric(column: str, title: str = "", role: str = "") -> Field:
    def read(entry: Entry) -> Cell | str:
        if (value := entry.figure(column)) is not None:
            return number(column, value)
        return without_folders(units.cell(column, entry.columns.get(column)))

    return Field(title or units.heading(column), read, "number", role)


def percent(share: float | None, of: str = "") -> Cell | str:
    if share is None:
        return units.BLANK
    text = f"{share:.{0 if share >= 0.0995 else 1}%}"
    return Cell(f"{text} in {of}" if of else text, round(100 * share, 3))


def gain(speedup: float | None, margin: float, over: str = "") -> Cell | str:
    """A win or a loss is marked by a sign too, and only past `margin`, which is a logarithm."""
    if not speedup:
        return units.BLANK
    is_clear = abs(math.log(speedup)) > max(margin, LEAST_MARGIN)
    tone: Tone = "" if not is_clear else "good" if speedup > 1 else "bad"
    sign = {"good": "▲ ", "bad": "▼ "}.get(tone, "")
    return Cell(f"{sign}{speedup:.2f}× {over}".strip(), round(speedup, 6), tone)


def speedup(row: Entry) -> Cell | str:
    """A gain over the baseline is no win while another rival is faster."""
    if row.speedup and row.is_baseline:
        return Cell("baseline", 1, "quiet")
    is_hollow = row.doubt or (row.loses and (row.speedup or 0) > 1)
    return gain(row.speedup, math.inf if is_hollow else row.margin)


def tone_of(status: Status) -> Tone:
    if status.is_failure:
        return "bad"
    return "unsure" if status.has_time else "quiet"


def status(entry: Entry) -> Cell:
    return Cell(entry.status.value, None, tone_of(entry.status))


def time_or_status(entry: Entry) -> Cell | str:
    """An unproven time has no value to sort by, so it never comes first."""
    if entry.is_ranked:
        return number("median_s", entry.median_s)
    if entry.times:
        return Cell(f"{entry.status}, {units.seconds(entry.median_s)}", None, tone_of(entry.status))
    return status(entry)


def keys(entries: Sequence[Entry], without: Sequence[str] = ()) -> list[Field]:
    """The fields that tell these rows apart. The run is always among them."""

    def key(title: str, read: Callable[[Entry], Cell | str], kind: str = "text") -> Field:
        return Field(title, read, kind, "key")

    def condition(name: str) -> Field:
        title = "device" if name == "device_name" else name
        return key(title, lambda entry: entry.label(entry.columns.get(name)))

    fields = [key("run", lambda entry: entry.run.name, "run")]
    if varying(entries, ["workload"]):
        fields.append(key("workload", lambda entry: entry.row.workload))
        fields.append(key("setting", lambda entry: entry.setting))
    elif entries:
        fields += map(condition, varying(entries, entries[0].conditions))
    fields += [
        key("case", lambda entry: entry.row.case),
        key("size", lambda entry: Cell(entry.row.size, entry.volume) if entry.row.size else ""),
        key("impl", lambda entry: entry.row.impl, "impl"),
        key("params", lambda entry: entry.params),
    ]
    return [field for field in fields if field.title not in without]


def stack(shares: Sequence[float], parts: Sequence[str]) -> Cell:
    """Its text names the parts, the largest first."""
    ranked = sorted(zip(shares, parts, strict=True), reverse=True)
    text = ", ".join(f"{part} {share:.0%}" for share, part in ranked if share >= 0.005)
    return Cell(text, None, "", tuple(round(max(share, 0), 4) for share in shares))


def box(ends: Iterable[float], reach: float) -> tuple[float, ...]:
    return tuple(round(min(max(0.5 + end / reach / 2, 0), 1), 3) for end in ends)
