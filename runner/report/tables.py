"""Lays results out for people: only what varies, in sensible units, with notes below."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import pandas as pd

from runner.flags import flag_name
from runner.report import units
from runner.report.frame import (
    FLAG_SEPARATOR,
    has_interval,
    identifying_columns,
    is_tuned,
    require_column,
    varying,
    width_of,
)
from runner.report.sheet import Column, Sheet
from runner.report.totals import rank
from runner.statistics import log_half_width
from runner.store.tuning import split_name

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


def result_sheets(frame: pd.DataFrame) -> list[Sheet]:
    """One sheet per workload, as their columns have little in common."""
    sheets = []
    for workload, rows in frame.groupby("workload", sort=False):
        layout = frame.attrs.get("layouts", {}).get(workload, {})
        rows.attrs = frame.attrs
        extras = [name for name in layout.get("columns", []) if name in rows.columns]
        if layout.get("pivot"):
            sheets += [pivot_sheet(rows), *_constants_per_impl(rows, extras)]
        else:
            shown, left_out = _leading(rows)
            sheets.append(_long_sheet(shown, ["count"] * ("count" in rows) + extras))
            sheets[-1].notes += left_out
    return sheets


def _leading(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Each implementation's fastest params first. Of many, only those and a few failures."""
    if not is_tuned(frame):
        return frame, []
    groups, hidden = defaultdict(list), Counter[str]()
    for index, row in enumerate(frame.to_dict("records")):
        groups[
            row["run"], row["job"], row["precision"], row["size"], row["case"], row["impl"]
        ].append((rank(row), index, row["status"]))
    kept = []
    for group in groups.values():
        seen = Counter[str]()
        for _, index, status in sorted(group):
            seen[status] += 1
            if len(group) <= _MOST_PARAMS or seen[status] <= (
                _MOST_PARAMS // 2 if status == "ok" else 2
            ):
                kept.append(index)
            else:
                hidden[status] += 1
    counts = ", ".join(f"{count} {status}" for status, count in hidden.items())
    notes = [f"Not shown: {counts}. --format csv has every row."] * bool(hidden)
    if frame["remeasured"].any():
        notes.append("The leaders, marked with *, were measured again side by side.")
    return frame.iloc[kept], notes


def _title(frame: pd.DataFrame) -> str:
    words = []
    for name, form in _SETTINGS.items():
        if len(values := set(frame[name].dropna()) - {""}) == 1 and values != {"forward"}:
            on_cpu = name == "device_name" and set(frame["device"]) == {"cpu"}
            words.append(("CPU: {}" if on_cpu else form).format(*values))
    if swept := varying(frame, frame.attrs.get("swept", [])):
        words.append(f"swept: {', '.join(swept)}")
    return " · ".join(words)


def _column(frame: pd.DataFrame, name: str) -> Column:
    cells = [units.cell(name, value) for value in frame[name].tolist()]
    return Column(units.heading(name), cells, pd.api.types.is_numeric_dtype(frame[name]))


def key_columns(frame: pd.DataFrame, names: list[str]) -> list[Column]:
    return [Column(name, list(map(units.label, frame[name])), numeric=False) for name in names]


def _long_sheet(frame: pd.DataFrame, extras: list[str]) -> Sheet:
    keys, rows = identifying_columns(frame), frame.to_dict("records")
    settings = [name for name in varying(frame, ["timer", "cache", "regime"]) if name not in keys]
    values = key_columns(frame, ["status", *settings])
    values += [
        Column(
            "time",
            ["*" * (row["remeasured"] is True) + units.seconds(row["median_s"]) for row in rows],
        ),
        Column("±", [uncertainty(row) for row in rows]),
        _rate_column(frame),
    ]
    if (frame["impl"] != frame["baseline"]).any():
        values.append(Column("speed-up", [speedup_text(row) for row in rows]))
    values += [_column(frame, name) for name in ("error", *extras)]
    marks, notes = _notes(frame, keys)
    values.append(Column("notes", marks, numeric=False))
    filled = [column for column in values if set(column.cells) - {units.BLANK, ""}]
    return Sheet(_title(frame), key_columns(frame, keys), filled, notes)


def uncertainty(row: Any) -> str:
    return _margin(width_of(row)) if has_interval(row) else units.BLANK


def _margin(width: float) -> str:
    """No time is known exactly, even where a timer's tick makes its samples equal."""
    return f"{max(width, 0.001):.1%}"


def _rate_column(frame: pd.DataFrame) -> Column:
    names = set(frame["unit"]) - {""}
    cells = [
        units.BLANK
        if units.is_blank(rate)
        else units.significant(rate) + (f" {unit:6}" if len(names) > 1 else "")
        for rate, unit in zip(frame["rate"], frame["unit"], strict=True)
    ]
    return Column(next(iter(names)) if len(names) == 1 else "rate", cells)


def is_baseline(row: Any) -> bool:
    params = row["params"] if str(row["params"]).startswith("{") else ""
    return (row["impl"], params) == split_name(row["baseline"])


def speedup_text(row: Any) -> str:
    if units.is_blank(row["speedup"]):
        return units.BLANK
    if is_baseline(row):
        return "baseline"
    if units.is_blank(row["speedup_low"]):
        return f"{row['speedup']:.2f}×"
    width = log_half_width(row["speedup_low"], row["speedup_high"])
    return f"{row['speedup']:.2f}× ±{_margin(width)}"


def remarks(row: Any) -> dict[str, str]:
    """A row's flags and its reason, by kind."""
    texts = {flag_name(flag): flag for flag in row["flags"].split(FLAG_SEPARATOR) if flag}
    if row["emulated"]:
        texts["emulated"] = "emulated: this device computed the precision by other means"
    if row["reason"]:
        texts[row["reason"]] = f"{row['status']}: {row['reason']}"
    return texts


def _notes(frame: pd.DataFrame, keys: list[str]) -> tuple[list[str], list[str]]:
    """A mark per row, and a note per reason or kind of flag that quotes its first row."""
    marks: list[list[str]] = []
    kinds: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for row in frame.to_dict("records"):
        name, texts = units.row_name(row, keys), remarks(row)
        for kind, text in texts.items():
            kinds[kind].append((name, text))
        numbers = {kind: number for number, kind in enumerate(kinds, start=1)}
        marks.append([str(number) for number in sorted(numbers[kind] for kind in texts)])
    notes = []
    for number, ((name, text), *others) in enumerate(kinds.values(), start=1):
        more = f", and {len(others)} more" if others else ""
        if any(other != text for _, other in others):
            more = f"; for {len(others)} more, the details differ"
        notes.append(f"{number}. {text} ({name}{more})")
    return [",".join(row_marks) for row_marks in marks], notes


def pivot_frame(frame: pd.DataFrame, across: str, value: str) -> pd.DataFrame:
    """`across` along the top, and whatever else tells rows apart down the side."""
    require_column(frame, across)
    require_column(frame, value)
    down = [name for name in identifying_columns(frame) if name != across]
    for spare in ("params", *["precision"] * (across == "impl")):
        fewer = [name for name in down if name != spare]
        if not frame.duplicated([*fewer, across]).any():
            down = fewer
    lines: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for row in frame.to_dict("records"):
        heading = units.label(row[across])
        heading += " " if heading in down else ""
        lines[tuple(units.label(row[name]) for name in down)][heading] = row[value]
    wide = pd.DataFrame([dict(zip(down, key, strict=True)) | line for key, line in lines.items()])
    wide.attrs = {"down": down}
    return wide


def pivot_sheet(frame: pd.DataFrame, across: str = "impl", value: str = "median_s") -> Sheet:
    require_column(frame, value)
    shown = frame.copy()
    shown["shown"] = [
        units.cell(value, cell) if status in ("ok", "skipped") else status
        for cell, status in zip(frame[value].tolist(), frame["status"], strict=True)
    ]
    wide = pivot_frame(shown, across, "shown").fillna(units.BLANK)
    down = wide.attrs["down"]
    values = [Column(name, list(wide[name])) for name in wide.columns if name not in down]
    _, notes = _notes(frame, identifying_columns(frame))
    return Sheet(
        f"{_title(frame)} · {units.heading(value)}", key_columns(wide, down), values, notes
    )


def _constants_per_impl(frame: pd.DataFrame, extras: list[str]) -> list[Sheet]:
    """What a pivot has no room for: each extra column at an implementation's last size."""
    keys = [name for name in identifying_columns(frame) if name not in ("size", "case")]
    measured = frame[frame["status"] == "ok"].drop_duplicates(keys, keep="last")
    values = [_column(measured, name) for name in extras if measured[name].notna().any()]
    columns = key_columns(measured, [*keys, "size"])
    return [Sheet("At the last size that ran", columns, values)] if values else []
