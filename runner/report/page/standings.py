"""How each implementation fared against its rivals, over the cases of a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

from runner.report import units
from runner.report.page import fields
from runner.report.page.blocks import Block, Cell, Text, Tone
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed
from runner.report.selection import grouped
from runner.report.units import count

_MOST_ACCOUNTS = 3


class Standing(NamedTuple):
    first: Entry
    #: Its rows that had a rival, the worst against that rival first.
    rows: list[Entry]

    @property
    def wins(self) -> int:
        return sum(row.wins for row in self.rows)

    @property
    def losses(self) -> list[Entry]:
        return [row for row in self.rows if row.loses]

    @property
    def lead(self) -> float:
        return geometric_mean(row.lead for row in self.rows)

    @property
    def gains(self) -> list[Entry]:
        """Its rows that have a speed-up. A baseline has none."""
        return [row for row in self.rows if row.speedup and not row.is_baseline]


def _standings(rows: Sequence[Entry]) -> list[Standing]:
    by_impl = grouped(rows, lambda row: row.row.impl).values()
    standings = (Standing(own[0], sorted(own, key=lambda row: row.lead)) for own in by_impl)
    return sorted(standings, key=lambda each: (-each.wins, -each.lead))


def answer(best: Sequence[Entry]) -> str:
    """About the newest run that has rivals, since runs may differ in their code."""
    rows = [row for row in best if row.rival]
    best = [row for row in best if not rows or row.run is rows[-1].run]
    rows = [row for row in best if row.rival]
    sentences = list(_outcome(rows)) if rows else [_without_rivals(best)]
    failed = [row for row in best if row.status.is_failure]
    doubted = [row for row in best if row.times and not row.competes]
    for some, state in ((failed, "failed"), (doubted, "can't be ranked, for a doubtful check")):
        if some:
            names = listed(row.row.impl for row in some)
            sentences.append(f"{count(len(some), 'row')} of {names} {state}.")
    if not all(row.has_interval for row in rows):
        sentences.append("Some rows have too few samples for an interval.")
    return " ".join(sentences)


def _outcome(rows: Sequence[Entry]) -> Iterator[str]:
    standings, cases = _standings(rows), len({row.contest for row in rows})
    leader, ties = standings[0], cases - sum(each.wins for each in standings)
    text = f"{leader.first.row.impl} is fastest"
    if not leader.wins:
        text = f"Too close to call in {count(cases, 'case')}"
    elif cases > 1:
        text += f" in {leader.wins:,} of {cases:,} cases"
        text += f", with {ties:,} too close to call" if ties else ""
    yield f"{text}{rows[0].in_run}."
    rivals = [each for each in standings if each.gains]
    yield from (_account(each, each is not rivals[0]) for each in rivals[:_MOST_ACCOUNTS])
    if others := [each.first.row.impl for each in rivals[_MOST_ACCOUNTS:] if each.losses]:
        yield f"More losses: {listed(others)}."


def _account(standing: Standing, is_brief: bool) -> str:
    """Its losses come first, and its best rival before the baseline."""
    rows, impl, baseline = standing.rows, standing.first.row.impl, standing.gains[0].row.baseline
    rivals = {row.rival.row.impl for row in rows if row.rival}
    speeds = (
        f"{geometric_mean(row.speedup or 1 for row in standing.gains):.2f}× as fast as {baseline}"
    )
    if rivals != {baseline}:
        rival = "its best rival" if len(rivals) > 1 else next(iter(rivals))
        speeds = f"{standing.lead:.2f}× as fast as {rival}, and {speeds}"
    if not rows[1:]:
        return f"{impl} {'loses: it ' if standing.losses else ''}is {speeds}."
    text = f"{impl} loses no case."
    if standing.losses and (winner := (worst := standing.losses[0]).rival):
        text = f"{impl} loses {len(standing.losses):,} of {len(rows):,}, at worst {worst.lead:.2f}×"
        text += f" as fast as {winner.row.impl} at {worst.place} {worst.setting}".rstrip() + "."
    return text if is_brief else f"{text} In the geomean it is {speeds}."


def _without_rivals(best: Sequence[Entry]) -> str:
    if not (rows := [row for row in best if row.competes]):
        return "No row is ranked."
    text = f"No rival is ranked beside {listed(row.row.impl for row in rows)}."
    by_unit = grouped((row for row in rows if row.rate), lambda row: row.unit)
    tops = [max(group, key=lambda row: row.rate or 0) for group in by_unit.values()]
    rates = [
        f"{units.significant(top.rate or 0)} {top.unit} at {top.place} {top.setting}".strip()
        + top.in_run
        for top in tops
    ]
    return f"{text} Best: {'; '.join(rates)}." if rates else text


def standings_view(best: Sequence[Entry]) -> Iterator[Block]:
    groups = grouped((row for row in best if row.rival), lambda row: (row.run, row.setting))
    lines = [line for rows in groups.values() for line in _standings(rows)]
    if not any(line.rows[1:] for line in lines):
        return

    def tally(line: Standing, number: int, tone: Tone = "") -> Cell:
        return Cell(f"{number} of {len(line.rows)}", number, tone if number and line.gains else "")

    def end(index: int, title: str) -> Field:
        return Field(title, lambda line: fields.gain((r := line.rows[index]).lead, r.lead_margin))

    # Rows of one process share its luck, so their margins don't shrink in a mean.
    def lead(line: Standing) -> Cell | str:
        return fields.gain(line.lead, fmean(row.lead_margin for row in line.rows))

    columns = [
        *fields.keys([line.first for line in lines], without=("case", "size", "params")),
        Field("loses", lambda line: tally(line, len(line.losses), "bad"), role="lead"),
        Field("wins", lambda line: tally(line, line.wins), role="lead"),
        end(0, "worst"),
        Field("geomean", lead),
        end(-1, "best"),
    ]
    yield Text("Against the best rival of each case", "subheading")
    yield fields.table("Standings", lines, columns)
    yield Text("A row wins or loses only by more than the two intervals allow.")
