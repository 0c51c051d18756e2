"""Which is fastest? For each workload: the answer, small plots, and every row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from runner.report import units
from runner.report.history import METHOD
from runner.report.page import fields
from runner.report.page.blocks import Block, Cell, Section, Table, Text
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.limits import Limit
from runner.report.page.scaling import scaling_plots
from runner.report.page.standings import answer, standings_view
from runner.report.page.steadiness import recordings_view, spread_view
from runner.report.page.views import modes_view, totals_view, tuning_view
from runner.report.selection import grouped, leaders, varying
from runner.report.tables import shared_settings, uncertainty


def fastest_section(entries: Sequence[Entry], limits: Mapping[Entry, Limit]) -> Section | None:
    answers: list[Text] = []
    blocks: list[Block] = []
    for workload, rows in grouped(entries, lambda entry: entry.row.workload).items():
        best = leaders(rows)
        answers.append(Text(answer(best), "answer", subject=workload))
        settings = " · ".join(shared_settings(rows, ("label", "workload")))
        blocks += [Text(workload, "heading"), Text(settings)]
        blocks += [Text(answers[-1].text, "answer"), *scaling_plots(best)]
        blocks += [_table(workload, rows, limits), *standings_view(best), *totals_view(best)]
        blocks += [*tuning_view(rows), *modes_view(best)]
        blocks += [*spread_view(rows), *recordings_view(rows)]
    return Section("fastest", "Fastest", "Which is fastest?", answers, blocks) if blocks else None


def _table(workload: str, rows: Sequence[Entry], limits: Mapping[Entry, Limit]) -> Table:
    methods = [name for name in varying(rows, METHOD) if name not in rows[0].conditions]
    extras = dict.fromkeys(["error", "count", *(n for row in rows for n in row.job.plan.columns)])
    has_rivals = not all(row.is_baseline for row in rows if row.is_ranked)
    is_crowded = any(row.rival and not (row.is_baseline or row.rival.is_baseline) for row in rows)
    is_mixed = len({row.computes_in for row in rows}) > 1

    def of_limit(row: Entry) -> Cell | str:
        limit = limits.get(row, Limit())
        precision = row.computes_in if is_mixed and limit.bound == "compute" else ""
        return fields.percent(limit.share, precision)

    columns = [
        *fields.keys(rows),
        Field("time", fields.time_or_status, role="lead"),
        *([Field("speed-up", fields.speedup, role="lead")] if has_rivals else []),
        *([Field("vs best rival", _lead, role="lead")] if is_crowded else []),
        *_rates(rows, "" if has_rivals else "lead"),
        *(fields.metric(name, role="lead") for name in methods),
        Field("notes", _marks, "prose", "lead"),
        Field("time ±", _margin),
        Field("of limit", of_limit),
        *(fields.metric(name) for name in extras if name != "peak_pct"),
    ]
    return fields.table(workload, rows, columns)


def _rates(rows: Sequence[Entry], role: str) -> Iterator[Field]:
    """A column for each unit, as a sort would mix them."""

    def field(unit: str, role: str) -> Field:
        def read(row: Entry) -> Cell | str:
            rate = row.rate if row.unit == unit else None
            return Cell(units.significant(rate), rate) if rate else units.BLANK

        return Field(unit, read, role=role)

    for index, unit in enumerate(dict.fromkeys(row.unit for row in rows if row.unit)):
        yield field(unit, "" if index else role)


def _lead(row: Entry) -> Cell | str:
    return fields.gain(row.lead, row.lead_margin, row.rival.row.impl) if row.rival else units.BLANK


def _margin(row: Entry) -> Cell | str:
    text = uncertainty(row)
    return text if text == units.BLANK else Cell(text, round(100 * row.width, 4), "quiet")


def _marks(row: Entry) -> Cell | str:
    """Only the kinds. The figures are in the row's own details."""
    kinds = [kind for kind in row.notes if kind != row.row.reason]
    if row.row.remeasured:
        kinds.append("remeasured")
    return Cell(", ".join(kinds), None, "quiet") if kinds else ""
