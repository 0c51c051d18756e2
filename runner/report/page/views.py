"""The views that only some runs need: totals, tuning parameters and modes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from runner.config.schema import MODES
from runner.report import units
from runner.report.extra_sheets import ABOUT_TOTALS, SHARES
from runner.report.page import fields
from runner.report.page.blocks import (
    Axis,
    Block,
    Cell,
    Choice,
    Guide,
    Plot,
    Plots,
    Point,
    Series,
    Text,
)
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed
from runner.report.result import Result, Total
from runner.report.selection import grouped
from runner.report.units import count

_MOST_PARTS = 7


class _Line(NamedTuple):
    first: Entry
    total: Total

    @property
    def costs(self) -> dict[Result, float]:
        counts = self.total.counts
        return {
            each: counts.get(each.row.key.of_case, 0) * each.median_s for each in self.total.ranked
        }

    @property
    def margin(self) -> float:
        costs = self.costs
        return sum(cost * each.margin for each, cost in costs.items()) / (sum(costs.values()) or 1)


def totals_view(best: Sequence[Entry]) -> Iterator[Block]:
    firsts: dict[Total, Entry] = {}
    for row in best:
        firsts |= {total: row for total in row.totals if total not in firsts}
    if not (lines := [_Line(first, total) for total, first in firsts.items()]):
        return
    costs = {
        each: cost for line in lines if line.total.total_s for each, cost in line.costs.items()
    }
    sizes = dict.fromkeys(each.row.size for each in sorted(costs, key=lambda each: -costs[each]))
    named = list(sizes)[:_MOST_PARTS]

    def by_shape(line: _Line) -> Cell | str:
        if not line.total.total_s:
            return ""
        by_size = (sum(c for r, c in line.costs.items() if r.row.size == size) for size in named)
        shares = [cost / line.total.total_s for cost in by_size]
        return fields.stack([*shares, 1 - sum(shares)], [*named, "others"])

    def right(line: _Line) -> Cell:
        cases, of = len(line.total.ranked), line.total.cases
        return Cell(f"{cases} of {of}", cases, "" if cases == of else "bad")

    def share(column: str) -> Field:
        return Field(
            SHARES[column], lambda line: fields.number(column, line.total.shares.get(column))
        )

    columns = [
        *fields.keys(list(firsts.values()), without=("case", "size", "params")),
        Field("tokens", lambda line: line.total.tokens, role="lead"),
        Field("total", lambda line: fields.number("_s", line.total.total_s), role="lead"),
        Field("speed-up", lambda line: fields.gain(line.total.speedup, line.margin), role="lead"),
        Field("ok", right),
        *map(share, SHARES),
        Field("by shape", by_shape, "stack"),
    ]
    yield Text("Over all cases", "subheading")
    yield fields.table("Totals", lines, columns, [*named, "others"])
    if any(line.total.counts for line in lines):
        yield Text(ABOUT_TOTALS)


def tuning_view(rows: Sequence[Entry]) -> Iterator[Block]:
    groups = grouped(rows, lambda row: (row.contest, row.row.impl)).values()
    options = []
    for group in (group for group in groups if group[1:] and any(row.is_ranked for row in group)):
        first = group[0]
        name = filter(None, [first.row.impl, first.place, first.setting, first.run.name])
        options.append((" · ".join(name), _tuning(group)))
    if options:
        yield Text("Tuning", "subheading")
        yield Choice("Case", options)


def _params(row: Entry) -> dict[str, Any]:
    try:
        return dict(json.loads(row.row.params))
    except (ValueError, TypeError):
        return {}


def _numbers_first(value: Any) -> float:
    return value if isinstance(value, int | float) else math.inf


def _tuning(group: Sequence[Entry]) -> list[Block]:
    measured = {row: _params(row) for row in group if row.is_ranked}
    best, slowest = min(group, key=lambda row: row.rank), max(row.median_s for row in measured)
    text = f"Best of {count(len(group), 'combination')}: {best.params}, at "
    text += f"{units.seconds(best.median_s)}. The slowest takes "
    text += f"{slowest / best.median_s:.2f}× as long."
    if failed := len(group) - len(measured):
        text += f" {failed:,} are not ok."
    if any(row.median_s < best.median_s for row in measured):
        text += " Points below the line had one quick measurement, so luck may explain them."
    plots, impl = [], best.row.impl
    time = Axis("time", "s", log=slowest > 8 * best.median_s)
    for key in measured[best]:
        values = {row: str(params.get(key)) for row, params in measured.items()}
        ordered = sorted((params.get(key) for params in measured.values()), key=_numbers_first)
        places = {value: index for index, value in enumerate(dict.fromkeys(map(str, ordered)))}
        points = [
            Point(places[value], row.median_s, row.number, units.seconds(row.median_s))
            for row, value in values.items()
        ]
        if len(places) > 1:
            line = Guide(f"the best, {units.seconds(best.median_s)}", [best.median_s])
            x = Axis(key, labels=list(map(best.label, places)))
            plots.append(Plot(f"Time by {key}", x, time, [Series(impl, impl, points)], [line]))
    return [Text(text, "answer"), Plots(plots)]


def modes_view(best: Sequence[Entry]) -> Iterator[Block]:
    """A run that swept the mode has its own lines. Of the others, each mode's newest counts."""

    def line_of(row: Entry) -> tuple[object, ...]:
        setting = row.describe(name for name in row.conditions if name != "mode")
        return "mode" in row.job.plan.swept and row.run, setting, row.place, row.row.impl

    by_mode = ({row.row.mode: row for row in group} for group in grouped(best, line_of).values())
    lines = [(next(iter(modes.values())), modes) for modes in by_mode if len(modes) > 1]
    if not lines:
        return

    def time(mode: str) -> Field:
        def read(line: Any) -> Cell | str:
            return fields.time_or_status(line[1][mode]) if mode in line[1] else units.BLANK

        return Field(mode, read, role="" if mode == "both" else "lead")

    def ratio(line: Any) -> Cell | str:
        times = {mode: row.median_s for mode, row in line[1].items() if row.is_ranked}
        if not {"forward", "backward"} <= times.keys():
            return units.BLANK
        value = times["backward"] / times["forward"]
        return Cell(f"{value:.2f}×", value)

    columns = [
        *fields.keys([first for first, _ in lines], without=("run", "mode", "params")),
        *map(time, MODES),
        Field("backward / forward", ratio),
        Field("run", lambda line: listed(row.run.name for row in line[1].values()), "text"),
    ]
    yield Text("Modes", "subheading")
    yield fields.table("Modes", lines, columns)
