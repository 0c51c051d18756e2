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
from runner.report.page.entries import Entry, grouped
from runner.report.page.fields import Field
from runner.report.page.words import count, listed
from runner.report.totals import rank, total_speedups

_MOST_PARTS = 7


class _Total(NamedTuple):
    first: Entry
    speedup: float | None
    #: Count × time, by size.
    costs: dict[str, float]
    margin: float


def _cost(row: Entry) -> float:
    return (row.figure("count") or 0) * (row.figure("median_s") or 0)


def _margin_of_total(rows: Sequence[Entry]) -> float:
    return sum(_cost(row) * row.margin for row in rows) / (sum(map(_cost, rows)) or 1)


def totals_view(best: Sequence[Entry]) -> Iterator[Block]:
    counted = [row for row in best if row.figure("ok_cases") is not None]
    groups = list(grouped(counted, lambda row: (row.job.path, row.raw.impl)).values())
    if not groups:
        return
    speedups = total_speedups([group[0].record for group in groups])
    totals = [
        _Total(
            group[0], speedup, {row.raw.size: _cost(row) for row in group}, _margin_of_total(group)
        )
        for group, speedup in zip(groups, speedups, strict=True)
    ]
    weighted = [row for row in counted if row.figure("total_s")]
    sizes = list(dict.fromkeys(row.raw.size for row in sorted(weighted, key=_cost, reverse=True)))
    named = sizes[:_MOST_PARTS]

    def by_shape(total: _Total) -> Cell | str:
        if not (whole := total.first.figure("total_s")):
            return ""
        shares = [total.costs.get(size, 0) / whole for size in named]
        return fields.stack([*shares, 1 - sum(shares)], [*named, "others"])

    def right(total: _Total) -> Cell:
        cases, of = total.first["ok_cases"], total.first["cases"]
        return Cell(f"{cases:.0f} of {of:.0f}", cases, "" if cases == of else "bad")

    def share(column: str) -> Field:
        return Field(SHARES[column], lambda each: fields.number(column, each.first.figure(column)))

    columns = [
        *fields.keys(counted, without=("case", "size", "params")),
        Field("total", lambda each: fields.number("_s", each.first.figure("total_s")), role="lead"),
        Field("speed-up", lambda each: fields.gain(each.speedup, each.margin), role="lead"),
        Field("ok", right),
        *map(share, SHARES),
        Field("by shape", by_shape, "stack"),
    ]
    yield Text("Over all cases", "subheading")
    yield fields.table("Totals", totals, columns, [*named, "others"])
    if any(row.figure("count") for row in counted):
        yield Text(ABOUT_TOTALS)


def tuning_view(rows: Sequence[Entry]) -> Iterator[Block]:
    groups = grouped(rows, lambda row: (row.contest, row.raw.impl)).values()
    options = []
    for group in (group for group in groups if group[1:] and any(row.is_ok for row in group)):
        first = group[0]
        name = filter(None, [first.raw.impl, first.place, first.setting, first.run.name])
        options.append((" · ".join(name), _tuning(group)))
    if options:
        yield Text("Tuning", "subheading")
        yield Choice("Case", options)


def _params(row: Entry) -> dict[str, Any]:
    try:
        return dict(json.loads(row.raw.params))
    except (ValueError, TypeError):
        return {}


def _numbers_first(value: Any) -> float:
    return value if isinstance(value, int | float) else math.inf


def _tuning(group: Sequence[Entry]) -> list[Block]:
    measured = {row: _params(row) for row in group if row.is_ok}
    best, slowest = min(group, key=rank), max(row["median_s"] for row in measured)
    text = f"Best of {count(len(group), 'combination')}: {best.params}, at "
    text += f"{units.seconds(best['median_s'])}. The slowest takes "
    text += f"{slowest / best['median_s']:.2f}× as long."
    if failed := len(group) - len(measured):
        text += f" {failed:,} failed or were skipped."
    if any(row["median_s"] < best["median_s"] for row in measured):
        text += " Points below the line had one quick measurement, so luck may explain them."
    plots, impl = [], best.raw.impl
    time = Axis("time", "s", log=slowest > 8 * best["median_s"])
    for key in measured[best]:
        values = {row: str(params.get(key)) for row, params in measured.items()}
        ordered = sorted((params.get(key) for params in measured.values()), key=_numbers_first)
        places = {value: index for index, value in enumerate(dict.fromkeys(map(str, ordered)))}
        points = [
            Point(places[value], row["median_s"], row.number, units.seconds(row["median_s"]))
            for row, value in values.items()
        ]
        if len(places) > 1:
            line = Guide(f"the best, {units.seconds(best['median_s'])}", [best["median_s"]])
            x = Axis(key, labels=list(map(best.label, places)))
            plots.append(Plot(f"Time by {key}", x, time, [Series(impl, impl, points)], [line]))
    return [Text(text, "answer"), Plots(plots)]


def modes_view(best: Sequence[Entry]) -> Iterator[Block]:
    """A run that swept the mode has its own lines. Of the others, each mode's newest counts."""

    def line_of(row: Entry) -> tuple[object, ...]:
        setting = row.describe(name for name in row.conditions if name != "mode")
        return "mode" in row.job.plan.swept and row.run, setting, row.place, row.raw.impl

    by_mode = ({row.raw.mode: row for row in group} for group in grouped(best, line_of).values())
    lines = [(next(iter(modes.values())), modes) for modes in by_mode if len(modes) > 1]
    if not lines:
        return

    def time(mode: str) -> Field:
        def read(line: Any) -> Cell | str:
            return fields.time_or_status(line[1][mode]) if mode in line[1] else units.BLANK

        return Field(mode, read, role="lead" * (mode != "both"))

    def ratio(line: Any) -> Cell | str:
        times = {mode: row["median_s"] for mode, row in line[1].items() if row.is_ok}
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
