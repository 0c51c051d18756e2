"""How far from the limit? Each row's share of it, and plots under the roofs that apply."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from runner.report import units
from runner.report.page import fields
from runner.report.page.blocks import (
    Axis,
    Block,
    Cell,
    Guide,
    Plot,
    Plots,
    Point,
    Section,
    Table,
    Text,
)
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.limits import Limit
from runner.report.page.phrases import listed
from runner.report.page.series import series_of
from runner.report.selection import grouped, leaders
from runner.report.units import count

_METHOD = (
    "A row's limit is the lower of the card's full rate in its precision and what the memory's "
    "bandwidth allows. A burst is held to the top clock, and a sustained row to the clock that it "
    "ran at. A small call is far from both, since starting it takes most of its time."
)


def limit_section(limits: Mapping[Entry, Limit]) -> Section | None:
    if not any(row.rate for row in limits):
        return None
    rows = sorted(limits, key=lambda row: -(limits[row].share or 0))
    answers = list(_answers(rows, limits))
    plots, left_out = _plots(sorted(leaders(limits), key=lambda row: row.number), limits)
    table = [_table(rows, limits), Text(_METHOD)] if limits[rows[0]].share else []
    blocks: list[Block] = [*answers, *table, Plots(plots)]
    for reason, same in grouped(left_out, lambda row: limits[row].note).items():
        names = listed((f"{row.row.workload} {row.row.impl}" for row in same), 8)
        blocks.append(Text(f"Not drawn: {count(len(same), 'row')} of {names}. For each, {reason}."))
    return Section("limit", "Limit", "How far from the limit?", answers, blocks)


def _answers(rows: Sequence[Entry], limits: Mapping[Entry, Limit]) -> Iterator[Text]:
    """The rows come with the highest share first."""
    known = [row for row in rows if limits[row].share]
    for workload, own in grouped(known, lambda row: row.row.workload).items():
        tops = [same[0] for same in grouped(own, lambda row: _roof_name(row, limits[row])).values()]
        text = f"Up to {'; '.join(_reached(row, limits[row]) for row in tops)}."
        if sum(limits[row].bound == "compute" for row in tops) > 1:
            text += " Each precision has its own limit, so a higher share need not be faster."
        yield Text(text, "answer", subject=workload)
    if not known:
        reasons = listed(limits[row].note for row in rows if row.rate)
        yield Text(f"No row has a known limit: {reasons}.", "answer", "quiet")


def _roof_name(row: Entry, limit: Limit) -> str:
    return f"{row.computes_in} compute" if limit.bound == "compute" else limit.bound


def _reached(row: Entry, limit: Limit) -> str:
    note = f", {limit.note}" if (limit.share or 0) > 1 else ""
    share = f"{limit.share:.0%} of the {_roof_name(row, limit)} limit"
    return f"{share}, by {row.name}{row.in_run}{note}"


def _rate(value: float, unit: str) -> Cell:
    return Cell(f"{units.significant(value)} {unit}", value)


def _table(rows: Sequence[Entry], limits: Mapping[Entry, Limit]) -> Table:
    def reached(row: Entry) -> Cell | str:
        if limits[row].bound == "memory":
            return _rate((row.row.bytes or 0) / row.median_s / 1e9, "GB/s")
        return _rate(row.rate, row.unit) if row.rate else units.BLANK

    def most(row: Entry) -> Cell | str:
        limit = limits[row]
        if limit.bound == "memory" and limit.memory:
            return _rate(limit.memory.rate / 1e9, "GB/s")
        return _rate(limit.compute.rate / 1e12, row.unit) if limit.compute else units.BLANK

    def basis(row: Entry) -> str:
        limit = limits[row]
        roof = limit.memory if limit.bound == "memory" else limit.compute
        return "; ".join(filter(None, [roof.basis if roof else "", limit.note]))

    columns = [
        *fields.keys(rows),
        Field("of limit", lambda row: fields.percent(limits[row].share), "bar", "lead"),
        Field("bound by", lambda row: _roof_name(row, limits[row]), "text", "lead"),
        Field("reached", reached),
        Field("limit", most),
        Field("basis", basis, "prose"),
    ]
    return fields.table("Limits", rows, columns, in_details=True)


def _plots(rows: Sequence[Entry], limits: Mapping[Entry, Limit]) -> tuple[list[Plot], list[Entry]]:
    """Rows share a plot only if they share their roofs. Also returns those that have no place."""

    def card(row: Entry) -> tuple[str, str]:
        return row.row.device_name, row.computes_in

    def has_own_roof(row: Entry) -> bool:
        return row.row.regime == "sustained" and bool(limits[row].compute)

    def roofs(row: Entry) -> tuple[object, ...]:
        timed = (row.computes_in, row.row.regime) if row.row.flops else ()
        limit = Limit() if has_own_roof(row) else limits[row]
        return row.row.workload, row.row.device_name, limit.compute, limit.memory, timed

    computing = [row for row in rows if row.row.flops and not row.row.emulated]
    kept_up = grouped((row for row in computing if row.row.regime == "sustained"), card)
    sustained = {
        row: max(r.rate or 0 for r in kept_up[card(row)])
        for row in computing
        if card(row) in kept_up
    }
    drawn = {row: None for row in rows if limits[row].share or row in sustained}
    plots = []
    for group in sorted(grouped(drawn, roofs).values(), key=len, reverse=True):
        if has_own_roof(group[0]):
            plots += _shares_plots(group, limits)
        else:
            plots += _rooflines(group, limits, sustained.get(group[0]))
    return plots, [row for row in rows if row not in drawn]


def _title(row: Entry) -> str:
    setting = [row.computes_in, row.row.regime] if row.row.flops else []
    return " · ".join(filter(None, [row.row.workload, *setting, row.row.device_name]))


def _reading(row: Entry, limit: Limit) -> str:
    share = f", {limit.share:.0%} of the {limit.bound} limit" if limit.share else ""
    return _rate(row.rate or 0, row.unit).text + share


def _shares_plots(rows: Sequence[Entry], limits: Mapping[Entry, Limit]) -> list[Plot]:
    """Under load each row has its own clock, and so its own roof. Shares put them on one scale."""

    def point(row: Entry) -> Point:
        limit = limits[row]
        return Point(row.row.flops or 0, 100 * (limit.share or 0), row.number, _reading(row, limit))

    x, y = Axis("operations in a call", log=True), Axis("share of the limit", "%", span=[0])
    guide = Guide("the limit at each row's own clock", [100])
    return [Plot(_title(rows[0]), x, y, series, [guide]) for series in series_of(rows, point)]


def _rooflines(
    rows: Sequence[Entry], limits: Mapping[Entry, Limit], sustained: float | None
) -> list[Plot]:
    """A roofline. Where one roof applies alone, the rate is drawn against the work of a call."""
    first = rows[0]
    compute, memory = limits[first].compute, limits[first].memory
    unit, work = first.unit, "flops" if first.row.flops else "bytes"

    def point(row: Entry) -> Point:
        x = row.columns[work] / row.row.bytes if compute and memory else row.columns[work]
        return Point(x, row.rate or 0, row.number, _reading(row, limits[row]))

    x = Axis("operations in a call" if work == "flops" else "bytes in a call", log=True)
    y = Axis(unit, span=[0])
    guides = [
        Guide(f"{_rate(roof.rate / scale, name).text} {roof.basis}", [roof.rate / scale])
        for roof, scale, name in ((compute, 1e12, unit), (memory, 1e9, "GB/s"))
        if roof
    ]
    if compute and memory:
        ridge = compute.rate / memory.rate
        ends = [ridge / 4, *(point(row).x for row in rows)]
        left, right = min(ends) / 2, max(ridge, *ends) * 2
        top = compute.rate / 1e12
        guides[0].x, guides[0].y = [ridge, right], [top, top]
        guides[1].x, guides[1].y = [left, ridge], [top * left / ridge, top]
        x, y = Axis("operations per byte", log=True), Axis(unit, log=True)
    if sustained:
        name = f"{_rate(sustained, unit).text}, sustained here, which a burst can pass"
        guides.append(Guide(name, [sustained], dotted=True))
    return [Plot(_title(first), x, y, series, guides) for series in series_of(rows, point)]
