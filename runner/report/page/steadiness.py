"""How steady a workload's measurements were: their samples, and the card's clock and power."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.report import units
from runner.report.page import fields
from runner.report.page.blocks import Axis, Block, Cell, Fold, Plot, Plots, Point, Series, Text
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed
from runner.report.page.series import MOST_SERIES
from runner.report.selection import grouped
from runner.statistics import percentiles

_SENSORS = {"clock_mhz": ("SM clock", "MHz"), "power_w": ("Power", "W")}
_MOST_READINGS = 100_000


def spread_view(rows: Sequence[Entry]) -> Iterator[Block]:
    """Samples relative to their row's median, so that rows of any size share one scale."""
    boxes = []
    for row in (row for row in rows if row.is_ranked and row.has_interval):
        at = percentiles(row.row.samples_s)
        boxes.append((row, [at[percent] / at[50] - 1 for percent in (5, 25, 50, 75, 95)]))
    if not boxes:
        return
    # A few wild rows must not flatten all the others.
    reaches = sorted(max(-box[0], box[-1]) for _, box in boxes)
    reach = max(1.1 * reaches[len(reaches) * 9 // 10], 0.01)

    def draw(line: tuple[Entry, list[float]]) -> Cell:
        low, *_, high = box = line[1]
        shape = fields.box(box, reach)
        return Cell(f"{low:+.1%} to {high:+.1%}", round(100 * (high - low), 3), "", shape)

    columns = [
        *fields.keys(rows),
        Field("around the median", draw, "box", "lead"),
        Field("samples", lambda line: fields.number("", len(line[0].row.samples_s))),
    ]
    note = "A box holds the middle half of the samples, and its whiskers the middle 90%. "
    note += f"The scale ends at ±{reach:.1%}."
    yield Fold("Spread of the samples", [fields.table("Spread", boxes, columns), Text(note)])


def recordings_view(rows: Sequence[Entry]) -> Iterator[Block]:
    recorded = [row for row in rows if len(row.row.telemetry.get("time_s", [])) > 1]
    readings = sum(len(row.row.telemetry["time_s"]) for row in recorded)
    stride, plots = readings // _MOST_READINGS + 1, []
    for case in grouped(recorded, lambda row: row.contest).values():
        # In a burst the rivals take turns, and each row stores the one recording of them all.
        recordings = list(grouped(case, lambda row: repr(row.row.telemetry)).values())
        where = " · ".join(filter(None, [case[0].place, case[0].setting, case[0].run.name]))
        for start in range(0, len(recordings), MOST_SERIES):
            some = recordings[start : start + MOST_SERIES]
            numbers = [row.number for owners in some for row in owners]
            for sensor, (title, unit) in _SENSORS.items():
                series = [_series(owners, sensor, stride) for owners in some]
                if series := [each for each in series if each.points]:
                    axes = Axis("seconds of sampling"), Axis(unit, span=[0])
                    plots.append(
                        Plot(f"{title}: {where}", *axes, series, form="trace", rows=numbers)
                    )
    if plots:
        note = "Rivals that took turns share one recording, which says nothing of any one of them."
        note += " With iterations=sustained, each has its own."
        yield Fold("Clock and power", [Text(note), Plots(plots)])


def _series(owners: Sequence[Entry], sensor: str, stride: int) -> Series:
    first = owners[0]
    pairs = zip(first.row.telemetry["time_s"], first.row.telemetry.get(sensor, []), strict=False)
    points = [
        Point(time, value, first.number, units.cell(sensor, value))
        for time, value in list(pairs)[::stride]
        if time is not None and value is not None
    ]
    names = listed(f"{row.row.impl} {row.params}".strip() for row in owners)
    if owners[1:]:
        return Series(f"{names} in turn", "", points, joined=True)
    return Series(names, first.row.impl, points, joined=True)
