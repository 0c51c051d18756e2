"""What the page shows of one row when the reader asks for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runner.report import units
from runner.report.page.entries import Entry
from runner.report.page.phrases import without_folders
from runner.report.tables import speedup_text, uncertainty

#: The page has these in other forms, or in its verdicts.
_SHOWN_ELSEWHERE = {"run", "flags", "reason", "kernels", "swept"}
_MOST_SAMPLES = 300_000
_MOST_OF_A_ROW = 500


def details_of(entries: Sequence[Entry]) -> dict[str, Any]:
    """The columns' names and the commands are listed once, as there may be very many rows."""
    names = dict.fromkeys(name for entry in entries for name in entry.columns)
    columns = [name for name in names if name not in _SHOWN_ELSEWHERE]
    jobs = {entry.job.path: entry for entry in entries}
    commands = {path: index for index, path in enumerate(jobs)}
    most = min(max(_MOST_SAMPLES // max(len(entries), 1), 10), _MOST_OF_A_ROW)
    rows = [
        {
            "name": f"{entry.row.workload} {entry.name}",
            "run": entry.run.name,
            "impl": entry.row.impl,
            "command": commands[entry.job.path],
            "outcome": _outcome(entry),
            "notes": [without_folders(text) for text in entry.notes.values()],
            "values": [_value(entry, name) for name in columns],
            **_samples(entry, most),
        }
        for entry in entries
    ]
    return {
        "columns": columns,
        "commands": [entry.run.command(entry.job) for entry in jobs.values()],
        "rows": rows,
    }


def _outcome(entry: Entry) -> str:
    if not entry.times:
        return entry.status.value
    parts = [
        units.seconds(entry.median_s) + (f" ±{uncertainty(entry)}" if entry.has_interval else "")
    ]
    if not entry.is_ranked:
        parts.append(entry.status.value)
    if rate := entry.rate:
        parts.append(f"{units.significant(rate)} {entry.unit}")
    if entry.speedup and not entry.is_baseline:
        parts.append(f"{speedup_text(entry)} as fast as {entry.columns['baseline']}")
    return " · ".join(parts)


def _value(entry: Entry, column: str) -> str:
    value = entry.columns.get(column)
    if units.is_blank(value):
        return ""
    text = units.cell(column, value)
    return without_folders(text) if "/" in text else text


def _samples(entry: Entry, most: int) -> dict[str, Any]:
    samples = entry.row.samples_s if entry.times else []
    stride = (len(samples) - 1) // most + 1 or 1
    return {"samples": [float(f"{each:.4g}") for each in samples[::stride]], "stride": stride}
