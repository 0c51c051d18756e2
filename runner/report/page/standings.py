"""How each implementation fared against its rivals, over the cases of a run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

from runner.report import units
from runner.report.page import fields
from runner.report.page.blocks import Block, Cell, Fold, Text
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed
from runner.report.selection import grouped
from runner.report.units import count


class Standing(NamedTuple):
    first: Entry
    cases: int
    wins: int
    #: Its rows that have a speed-up, the lowest first. A baseline has none.
    gains: list[Entry]

    @property
    def geomean(self) -> float | None:
        return geometric_mean(row.speedup or 1 for row in self.gains) if self.gains else None

    @property
    def margin(self) -> float:
        """The mean of its rows' margins, since rows of one process share its luck."""
        return fmean(row.margin for row in self.gains) if self.gains else 0.0


def _contests(best: Sequence[Entry]) -> list[list[Entry]]:
    """The cases in which several implementations were `ok`, each with its fastest first."""
    groups = grouped((row for row in best if row.is_ranked), lambda row: row.contest).values()
    return [sorted(group, key=lambda row: row.median_s) for group in groups if group[1:]]


def _is_clear(first: Entry, second: Entry) -> bool:
    """By the same interval as a speed-up has."""
    gap = math.log(second.median_s / first.median_s)
    return gap > math.hypot(first.width, second.width)


def _standings(contests: Sequence[list[Entry]]) -> list[Standing]:
    winners = {contest[0] for contest in contests if _is_clear(*contest[:2])}
    rows = (row for contest in contests for row in contest)
    standings = []
    for own in grouped(rows, lambda row: row.row.impl).values():
        gains = [row for row in own if row.speedup and not row.is_baseline]
        gains.sort(key=lambda row: row.speedup or 1)
        standings.append(Standing(own[0], len(own), len(winners.intersection(own)), gains))
    return sorted(standings, key=lambda each: (-each.wins, -(each.geomean or 1)))


def answer(best: Sequence[Entry]) -> str:
    """About the newest run that has rivals, since runs may differ in their code."""
    contests = _contests(best)
    if not contests:
        return _without_rivals([row for row in best if row.is_ranked])
    run = contests[-1][0].run
    contests = [contest for contest in contests if contest[0].run is run]
    standings, cases = _standings(contests), count(len(contests), "case")
    leader, ties = standings[0], len(contests) - sum(each.wins for each in standings)
    text = f"{leader.first.row.impl} is fastest"
    if contests[1:]:
        text += f" in {leader.wins:,} of {cases}"
        text += f", with {ties:,} too close to call" if ties else ""
    if not leader.wins:
        text = f"Too close to call in {cases}"
    text += contests[0][0].in_run
    if rival := next((each for each in standings if each.gains), None):
        worst, baseline = rival.gains[0], rival.gains[0].row.baseline
        text += f". {rival.first.row.impl} is {rival.geomean:.2f}× as fast as {baseline}"
        if rival.gains[1:]:
            where = f"{worst.place} {worst.setting}".strip()
            text += f" in the geomean, and {worst.speedup:.2f}× at worst, at {where}"
    failed = [row for row in best if row.run is run and row.status.is_failure]
    if failed:
        text += f". {count(len(failed), 'row')} of {listed(row.row.impl for row in failed)} failed"
    if not all(row.has_interval for contest in contests for row in contest):
        text += ". Some rows have too few samples for an interval"
    return f"{text}."


def _without_rivals(rows: Sequence[Entry]) -> str:
    if not rows:
        return "No row is ok."
    text = f"No rival ran beside {listed(row.row.impl for row in rows)}."
    by_unit = grouped((row for row in rows if row.rate), lambda row: row.unit)
    tops = [max(group, key=lambda row: row.rate or 0) for group in by_unit.values()]
    rates = [
        f"{units.significant(top.rate or 0)} {top.unit} at {top.place} {top.setting}".strip()
        + top.in_run
        for top in tops
    ]
    return f"{text} Best: {'; '.join(rates)}." if rates else text


def standings_view(best: Sequence[Entry]) -> Iterator[Block]:
    groups = grouped(_contests(best), lambda contest: (contest[0].run, contest[0].setting))
    lines = [line for contests in groups.values() for line in _standings(contests)]
    if not any(line.cases > 1 for line in lines):
        return

    def end(index: int, title: str) -> Field:
        def read(line: Standing) -> Cell | str:
            if not line.gains:
                return units.BLANK
            return fields.gain(line.gains[index].speedup, line.gains[index].margin)

        return Field(title, read)

    columns = [
        *fields.keys([line.first for line in lines], without=("case", "size", "params")),
        Field(
            "fastest in", lambda each: Cell(f"{each.wins} of {each.cases}", each.wins), role="lead"
        ),
        Field("geomean", lambda line: fields.gain(line.geomean, line.margin), role="lead"),
        end(0, "worst"),
        end(-1, "best"),
    ]
    note = "A row is fastest only if its lead over the next is more than their intervals allow."
    note += " Speed-ups are over the baseline."
    blocks = [fields.table("Standings", lines, columns), Text(note)]
    yield Fold("Standings", blocks, "wins and speed-ups by run and implementation")
