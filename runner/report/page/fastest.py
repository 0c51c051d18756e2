"""Which is fastest? For each workload: the answer, small plots, and every row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from runner.report import units
from runner.report.frame import width_of
from runner.report.history import METHOD
from runner.report.page import fields
from runner.report.page.blocks import Block, Cell, Section, Table, Text
from runner.report.page.entries import Entry, differing, grouped, leaders
from runner.report.page.fields import Field
from runner.report.page.limits import Limit
from runner.report.page.scaling import scaling_plots
from runner.report.page.standings import answer, standings_view
from runner.report.page.steadiness import recordings_view, spread_view
from runner.report.page.views import modes_view, totals_view, tuning_view
from runner.report.tables import is_baseline, remarks, uncertainty


def fastest_section(entries: Sequence[Entry], limits: Mapping[Entry, Limit]) -> Section | None:
    answers: list[Text] = []
    blocks: list[Block] = []
    for workload, rows in grouped(entries, lambda entry: entry.raw.workload).items():
        best = leaders(rows)
        answers.append(Text(answer(best), "answer", subject=workload))
        blocks += [Text(workload, "heading"), Text(_shared_settings(rows))]
        blocks += [
            Text(answers[-1].text, "answer"),
            *scaling_plots(best),
            _table(workload, rows, limits),
        ]
        blocks += [*totals_view(best), *tuning_view(rows), *modes_view(best)]
        blocks += [*standings_view(best), *spread_view(rows), *recordings_view(rows)]
    return Section("fastest", "Fastest", "Which is fastest?", answers, blocks) if blocks else None


def _shared_settings(rows: Sequence[Entry]) -> str:
    forms = {"device_name": "{}", "precision": "{}", "timer": "{} timer", "cache": "{} cache"}
    forms |= {"regime": "{}", "mode": "mode {}"}
    values = {name: {row[name] for row in rows if row[name]} for name in forms}
    shared = (name for name in forms if len(values[name]) == 1 and values[name] != {"forward"})
    return " · ".join(forms[name].format(*values[name]) for name in shared)


def _table(workload: str, rows: Sequence[Entry], limits: Mapping[Entry, Limit]) -> Table:
    methods = [name for name in differing(rows, METHOD) if name not in rows[0].conditions]
    extras = dict.fromkeys(["error", "count", *(n for row in rows for n in row.job.plan.columns)])
    has_rivals = not all(is_baseline(row) for row in rows if row.is_ok)
    rates = list(_rates(rows, "" if has_rivals else "lead"))
    columns = [
        *fields.keys(rows),
        Field("time", fields.time_or_status, role="lead"),
        *[Field("speed-up", _speedup, role="lead")] * has_rivals,
        Field("time ±", _margin),
        *rates,
        Field("of limit", lambda row: fields.percent(limits.get(row, Limit()).share)),
        *(fields.metric(name) for name in extras if name != "peak_pct"),
        *map(fields.metric, methods),
        Field("notes", _marks, "text"),
    ]
    return fields.table(workload, rows, columns)


def _rates(rows: Sequence[Entry], role: str) -> Iterator[Field]:
    """A column for each unit, as a sort would mix them."""

    def field(unit: str, role: str) -> Field:
        def read(row: Entry) -> Cell | str:
            rate = row.figure("rate") if row["unit"] == unit else None
            return Cell(units.significant(rate), rate) if rate else units.BLANK

        return Field(unit, read, role=role)

    for index, unit in enumerate(dict.fromkeys(row["unit"] for row in rows if row["unit"])):
        yield field(unit, "" if index else role)


def _speedup(row: Entry) -> Cell | str:
    if row.figure("speedup") and is_baseline(row):
        return Cell("baseline", 1, "quiet")
    return fields.gain(row.figure("speedup"), row.margin)


def _margin(row: Entry) -> Cell | str:
    text = uncertainty(row)
    return text if text == units.BLANK else Cell(text, round(100 * width_of(row), 4), "quiet")


def _marks(row: Entry) -> Cell | str:
    """Only the kinds. The figures are in the row's own details."""
    kinds = [kind for kind in remarks(row) if kind != row["reason"]]
    kinds += ["remeasured"] * row.raw.remeasured
    return Cell(", ".join(kinds), None, "quiet") if kinds else ""
