"""The tables below a workload's results: totals, and the time of each kernel."""

from __future__ import annotations

from collections.abc import Sequence

from runner.report import units
from runner.report.parts import ABOUT_PARTS
from runner.report.result import Result, Total
from runner.report.selection import identifying_columns
from runner.report.sheet import Column, Sheet
from runner.report.tables import key_columns

SHARES = {"fast_0_pct": "right", "fast_1_pct": "and faster", "fast_2_pct": "and 2× as fast"}
ABOUT_TOTALS = "A total is the sum of count × time, and needs every shape to be ok."
_LONGEST_NAME = 160


def totals_sheets(results: Sequence[Result]) -> list[Sheet]:
    owners: dict[Total, Result] = {total: result for result in results for total in result.totals}
    if not owners:
        return []
    names = [
        name for name in identifying_columns(results) if name not in ("size", "case", "params")
    ]
    keys, notes = key_columns(list(owners.values()), names), []
    if any(total.tokens for total in owners):
        keys.insert(-1, Column("tokens", [total.tokens for total in owners]))
    values = [Column("ok", [f"{len(total.ranked)} of {total.cases}" for total in owners])]
    if any(total.counts for total in owners):
        values.append(Column("total", [units.cell("_s", total.total_s) for total in owners]))
        gains = [f"{total.speedup:.2f}×" if total.speedup else units.BLANK for total in owners]
        values.append(Column("speed-up", gains))
        notes.append(ABOUT_TOTALS)
    if any(total.shares for total in owners):
        values += [
            Column(heading, [units.cell(name, total.shares.get(name)) for total in owners])
            for name, heading in SHARES.items()
        ]
    return [Sheet("Over all cases", keys, values, notes)]


def kernels_sheet(results: Sequence[Result]) -> Sheet:
    keys, lines = identifying_columns(results), []
    for result in results:
        times = result.row.kernel_times_s
        for name in sorted(times, key=times.__getitem__, reverse=True):
            share = times[name] / (sum(times.values()) or 1)
            calls = str(result.row.kernels.get(name, ""))
            cells = [calls, units.seconds(times[name]), f"{share:.0%}", name[:_LONGEST_NAME]]
            lines.append((units.row_name(result.columns, keys), *cells))
    headings = ("row", "launches", "time", "share", "kernel")
    first, *values = (
        Column(heading, [line[index] for line in lines], numeric=0 < index < 4)
        for index, heading in enumerate(headings)
    )
    notes = [] if lines else ["No row recorded the times of its kernels."]
    return Sheet("The time of each kernel in one call", [first], values, notes, is_prose=True)


def parts_sheet(results: Sequence[Result]) -> Sheet:
    keys = identifying_columns(results)
    lines = [(result, part) for result in results for part in result.parts]
    owners, parts = [result for result, _ in lines], [part for _, part in lines]
    gains = [f"{gain:.2f}×" if (gain := part.gain_if_free) else units.BLANK for part in parts]
    values = [
        Column("part", [units.printable(part.name) for part in parts], numeric=False),
        Column("calls", [str(part.calls or units.BLANK) for part in parts]),
        Column("time", [units.seconds(part.seconds) for part in parts]),
        Column("share", [f"{part.share:.1%}" for part in parts]),
        Column("if free", gains),
    ]
    notes = [ABOUT_PARTS if lines else "No row recorded its time by part."]
    return Sheet("Time by part", key_columns(owners, keys), values, notes)
