"""The tables below a workload's results: totals, and the time of each kernel."""

from __future__ import annotations

import pandas as pd

from runner.report import units
from runner.report.frame import identifying_columns
from runner.report.sheet import Column, Sheet
from runner.report.tables import key_columns
from runner.report.totals import total_speedups

SHARES = {"fast_0_pct": "right", "fast_1_pct": "and faster", "fast_2_pct": "and 2× as fast"}
ABOUT_TOTALS = "A total is the sum of count × time, and needs every shape to be ok."
_LONGEST_NAME = 160


def totals_sheets(frame: pd.DataFrame) -> list[Sheet]:
    if "ok_cases" not in frame or frame["ok_cases"].isna().all():
        return []
    keys = [name for name in identifying_columns(frame) if name not in ("size", "case", "params")]
    frame = frame[frame["ok_cases"].notna()].drop_duplicates(["run", "job", "impl"])
    rows = frame.to_dict("records")
    values = [Column("ok", [f"{row['ok_cases']:.0f} of {row['cases']:.0f}" for row in rows])]
    notes = []
    if "count" in frame:
        values.append(Column("total", [units.cell("total_s", row.get("total_s")) for row in rows]))
        gains = [f"{gain:.2f}×" if gain else units.BLANK for gain in total_speedups(rows)]
        values.append(Column("speed-up", gains))
        notes.append(ABOUT_TOTALS)
    for name, heading in SHARES.items():
        if name in frame:
            values.append(Column(heading, [units.cell(name, row[name]) for row in rows]))
    return [Sheet("Over all cases", key_columns(frame, keys), values, notes)]


def kernels_sheet(frame: pd.DataFrame) -> Sheet:
    """The frame must have its `raw` rows."""
    keys, lines = identifying_columns(frame), []
    for row in frame.to_dict("records"):
        times = row["raw"].kernel_times_s
        for name in sorted(times, key=times.get, reverse=True):
            share = times[name] / (sum(times.values()) or 1)
            calls = str(row["raw"].kernels.get(name, ""))
            cells = [calls, units.seconds(times[name]), f"{share:.0%}", name[:_LONGEST_NAME]]
            lines.append((units.row_name(row, keys), *cells))
    headings = ("row", "launches", "time", "share", "kernel")
    first, *values = (
        Column(heading, [line[index] for line in lines], numeric=0 < index < 4)
        for index, heading in enumerate(headings)
    )
    notes = [] if lines else ["No row recorded the times of its kernels."]
    return Sheet("The time of each kernel in one call", [first], values, notes, may_split=False)
