"""Lays results out for people: only what varies, in sensible units, with notes below."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from runner.report import units
from runner.report.result import Result, swept_keys
from runner.report.selection import (
    Line,
    grouped,
    have_duplicates,
    identifying_columns,
    require_column,
    varying,
)
from runner.report.sheet import Column, Sheet
from runner.store.records import Status

_MOST_PARAMS = 16
_SETTINGS = {
    "label": "{}",
    "workload": "{}",
    "precision": "{}",
    "device_name": "{}",
    "timer": "{} timer",
    "cache": "{} cache",
    "regime": "{}",
    "mode": "mode {}",
}
#: The columns that every table shows in a form of its own.
_SHOWN_ANYWAY = ("status", "median_s", "rate", "speedup", "error")


def result_sheets(results: Sequence[Result]) -> list[Sheet]:
    """One sheet per workload, as their columns have little in common."""
    sheets = []
    for own in grouped(results, lambda result: result.row.workload).values():
        plan = own[-1].job.plan
        if plan.pivot:
            sheets += [pivot_sheet(own), *_constants_per_impl(own, plan.columns)]
        else:
            shown, left_out = _leading(own)
            sheets.append(_long_sheet(shown, ["count", *plan.columns]))
            sheets[-1].notes += left_out
    return sheets


def _leading(results: Sequence[Result]) -> tuple[list[Result], list[str]]:
    """Each implementation's fastest params first. Of many, only those and a few others."""
    kept, hidden, notes = [], Counter[Status](), []
    for group in grouped(results, lambda result: (result.contest, result.row.impl)).values():
        seen = Counter[Status]()
        for result in sorted(group, key=lambda result: result.rank):
            seen[result.status] += 1
            most = _MOST_PARAMS // 2 if result.is_ranked else 2
            if len(group) <= _MOST_PARAMS or seen[result.status] <= most:
                kept.append(result)
            else:
                hidden[result.status] += 1
    if hidden:
        counts = ", ".join(f"{count} {status}" for status, count in hidden.items())
        notes.append(f"Not shown: {counts}. --format csv has every row.")
    if any(result.row.remeasured for result in results):
        notes.append("The leaders, marked with *, were measured again side by side.")
    return kept, notes


def shared_settings(results: Sequence[Result], without: Sequence[str] = ()) -> list[str]:
    shared = []
    for name, form in _SETTINGS.items():
        values = {result.columns[name] for result in results} - {""}
        if len(values) == 1 and values != {"forward"} and name not in without:
            shared.append(form.format(*values))
    return shared


def _title(results: Sequence[Result]) -> str:
    parts, name = shared_settings(results), results[0].row.device_name
    if all(result.row.device == "cpu" for result in results):
        parts = [f"CPU: {part}" if part == name else part for part in parts]
    if swept := varying(results, swept_keys(results)):
        parts.append(f"swept: {', '.join(swept)}")
    return " · ".join(parts)


def _column(results: Sequence[Result], name: str, spare: int = 0) -> Column:
    values = [result.columns.get(name) for result in results]
    is_numeric = not any(isinstance(value, str) for value in values)
    return Column(units.heading(name), [units.cell(name, v) for v in values], is_numeric, spare)


def key_columns(lines: Sequence[Line], names: Sequence[str]) -> list[Column]:
    return [
        Column(name, [units.label(line.columns.get(name)) for line in lines], numeric=False)
        for name in names
    ]


def _long_sheet(results: Sequence[Result], extras: Sequence[str]) -> Sheet:
    keys = identifying_columns(results)
    methods = [name for name in varying(results, ["timer", "cache", "regime"]) if name not in keys]
    extras = [
        name for name in dict.fromkeys(extras) if name not in (*keys, *methods, *_SHOWN_ANYWAY)
    ]
    values = key_columns(results, ["status", *methods])
    values += [
        Column("time", list(map(_time_text, results))),
        Column("±", list(map(uncertainty, results)), spare=3),
        _rate_column(results),
    ]
    if not all(result.is_baseline for result in results):
        values.append(Column("speed-up", list(map(speedup_text, results))))
    values.append(_column(results, "error"))
    # A workload lists its most useful columns first.
    values += [_column(results, name, 2 * (place + 1)) for place, name in enumerate(extras)]
    marks, notes = _notes(results, keys)
    values.append(Column("notes", marks, numeric=False))
    filled = [column for column in values if set(column.cells) - {units.BLANK, ""}]
    return Sheet(_title(results), key_columns(results, keys), filled, notes)


def _time_text(result: Result) -> str:
    return ("*" if result.row.remeasured else "") + units.seconds(result.median_s)


def uncertainty(result: Result) -> str:
    return _margin(result.width) if result.has_interval else units.BLANK


def _margin(width: float) -> str:
    """No time is known exactly, even where a timer's tick makes its samples equal."""
    return f"{max(width, 0.001):.1%}"


def _rate_column(results: Sequence[Result]) -> Column:
    names = {result.unit for result in results} - {""}

    def text(result: Result) -> str:
        if not result.rate:
            return units.BLANK
        return units.significant(result.rate) + (f" {result.unit:6}" if len(names) > 1 else "")

    return Column(
        next(iter(names)) if len(names) == 1 else "rate", list(map(text, results)), spare=1
    )


def speedup_text(result: Result) -> str:
    if not result.speedup:
        return units.BLANK
    if result.is_baseline:
        return "baseline"
    if not result.speedup_interval:
        return f"{result.speedup:.2f}×"
    return f"{result.speedup:.2f}× ±{_margin(result.margin)}"


def _notes(results: Sequence[Result], keys: list[str]) -> tuple[list[str], list[str]]:
    """A mark per row, and one line per reason or kind of flag, which quotes its first row."""
    kinds: dict[str, list[tuple[Result, str]]] = defaultdict(list)
    for result in results:
        for kind, text in result.notes.items():
            kinds[kind].append((result, text))
    timed = [result for result in results if result.times]
    # What all rows with a time have in common needs no mark.
    numbered = [kind for kind, own in kinds.items() if [result for result, _ in own] != timed]
    numbers = {kind: number for number, kind in enumerate(numbered, start=1)}
    notes = []
    for kind, ((first, text), *others) in sorted(kinds.items(), key=lambda k: numbers.get(k[0], 0)):
        more = f", and {len(others)} more" if others else ""
        if any(other != text for _, other in others):
            more = f"; for {len(others)} more, the details differ"
        mark = f"{numbers[kind]}." if kind in numbers else "All timed rows:"
        notes.append(f"{mark} {text} ({units.row_name(first.columns, keys)}{more})")
    marks = (sorted(numbers[kind] for kind in each.notes if kind in numbers) for each in results)
    return [",".join(map(str, own)) for own in marks], notes


def pivot(
    results: Sequence[Result], across: str, cells: Sequence[Any]
) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns down the side, and the lines, which have a cell for each value of `across`."""
    require_column(results, across)
    down = [name for name in identifying_columns(results) if name != across]
    for spare in ("params", "precision") if across == "impl" else ("params",):
        fewer = [name for name in down if name != spare]
        if not have_duplicates(results, [*fewer, across]):
            down = fewer
    lines: dict[tuple[str, ...], dict[str, Any]] = defaultdict(dict)
    for result, cell in zip(results, cells, strict=True):
        heading = units.label(result.columns.get(across))
        heading += " " if heading in down else ""
        lines[tuple(units.label(result.columns.get(name)) for name in down)][heading] = cell
    return down, [dict(zip(down, key, strict=True)) | line for key, line in lines.items()]


def pivot_sheet(results: Sequence[Result], across: str = "impl", value: str = "median_s") -> Sheet:
    require_column(results, value)
    cells = [
        units.cell(value, result.columns.get(value))
        if result.status in (Status.OK, Status.SKIPPED)
        else result.status.value
        for result in results
    ]
    down, lines = pivot(results, across, cells)
    columns = [
        Column(name, [line.get(name, units.BLANK) for line in lines], numeric=name not in down)
        for name in dict.fromkeys(name for line in lines for name in line)
    ]
    _, notes = _notes(results, identifying_columns(results))
    title = f"{_title(results)} · {units.heading(value)}"
    return Sheet(title, columns[: len(down)], columns[len(down) :], notes)


def _constants_per_impl(results: Sequence[Result], extras: Sequence[str]) -> list[Sheet]:
    """What a pivot has no room for: each extra column at an implementation's last size."""
    keys = [name for name in identifying_columns(results) if name not in ("size", "case")]
    by_name = {units.row_name(each.columns, keys): each for each in results if each.is_ranked}
    last = list(by_name.values())
    values = [_column(last, name) for name in extras]
    values = [column for column in values if set(column.cells) - {units.BLANK}]
    if not values:
        return []
    return [Sheet("At the last size that ran", key_columns(last, [*keys, "size"]), values)]
