"""What changed? The verdicts are those of `compare` for two paths, and else of `history`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.flags import Flag
from runner.report import units
from runner.report.compare import DEFAULT_THRESHOLD, Comparison, compare
from runner.report.differences import Difference, differences
from runner.report.history import timelines
from runner.report.page import fields
from runner.report.page.blocks import (
    Axis,
    Block,
    Cell,
    Fold,
    Plot,
    Plots,
    Point,
    Section,
    Series,
    Table,
    Text,
    Tone,
)
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed, without_folders
from runner.report.page.scaling import time_of
from runner.report.selection import grouped, varying
from runner.report.units import count
from runner.report.verdict import Judgement, Verdict, methods_of
from runner.workload import BadInput

#: Worst first.
_TONES: dict[str, Tone] = {
    "broken": "bad",
    "slower": "bad",
    "unclear": "unsure",
    "not comparable": "unsure",
    "faster": "good",
    "fixed": "good",
    "same": "",
    "unmeasured": "quiet",
}
#: What can move a time without any change in the code, and doesn't widen its interval.
_DISTURBANCES = (Flag.SHARED_GPU, Flag.SHARED_CPU, Flag.THROTTLED, Flag.DRIFTING)


class Change(NamedTuple):
    new: Entry
    old: Entry
    found: Judgement

    @property
    def severity(self) -> tuple[int, float]:
        ratio = self.found.ratio if self.found.high > 0 else 1.0
        # Of the gains, the largest is the one to read first.
        order = ratio if self.found.verdict == Verdict.FASTER else -ratio
        return list(_TONES).index(str(self.found.verdict)), order

    @property
    def jobs(self) -> tuple[Path, Path]:
        return self.old.job.path, self.new.job.path

    @property
    def disturbances(self) -> str:
        sides = {"old": self.old.notes, "new": self.new.notes}
        found = ((side, flag.value) for side in sides for flag in _DISTURBANCES)
        return ", ".join(f"{side}: {name}" for side, name in found if name in sides[side])


def changes_section(entries: Sequence[Entry], paths: int) -> Section | None:
    if len({entry.run for entry in entries}) < 2:
        return None
    sides = [[entry for entry in entries if entry.run.side == side] for side in (0, 1)]
    comparison, notes = None, []
    if paths == 2 and all(sides):
        try:
            comparison = compare(sides[0], sides[1], DEFAULT_THRESHOLD)
        except BadInput as error:
            notes.append(Text(f"The two paths are not compared as old and new. {error}"))
    if comparison:
        changes = [Change(pair.new, pair.old, pair.found) for pair in comparison.pairs]
        old, new = (listed(entry.run.name for entry in side) for side in sides)
        scope, more = f"From {old} to {new}", _about_comparison(comparison)
    else:
        changes, more = _over_time(entries)
        scope = "Each row against its last earlier run"
    if not (changes or comparison or notes):
        return None
    changes.sort(key=lambda change: change.severity)
    answers = list(_answers(scope, changes))
    if comparison and comparison.unmatched:
        only = f"{count(len(comparison.unmatched), 'row')} measured on one side only."
        answers.append(Text(f"Not compared: {only}", "answer", "quiet"))
    differing = {jobs: differences(*jobs) for jobs in dict.fromkeys(each.jobs for each in changes)}
    if every := list(dict.fromkeys(each for found in differing.values() for each in found)):
        answers.insert(1, Text(f"The runs differ in {_named(every)}.", "answer", "quiet"))
        lines = Text(without_folders("\n".join(map(str, every))), "code")
        more.insert(0, Fold("What else differs", [lines], "hardware, software and source"))
    named = {} if comparison else {jobs: _named(found) for jobs, found in differing.items()}
    blocks = [*answers, *notes, *([_table(changes, named)] if changes else []), *more]
    return Section("changes", "Changes", "What changed?", answers, blocks)


def _named(found: Iterable[Difference]) -> str:
    parts = grouped(found, lambda each: each.part).items()
    names = (f"{part} ({listed(each.name for each in own)})" for part, own in parts)
    return without_folders(", ".join(names))


def _about_comparison(comparison: Comparison[Entry]) -> list[Block]:
    blocks: list[Block] = [Text(warning, "note", "unsure") for warning in comparison.warnings]
    mean = comparison.geomean
    geomean = [f"The geomean of new over old time is {mean:.3f}."] if mean else []
    blocks.append(_method("compare", [*geomean, *comparison.methods]))
    if comparison.unmatched:
        lines = Text(without_folders("\n".join(comparison.unmatched)), "code")
        blocks.append(Fold("Rows on one side only", [lines], f"{len(comparison.unmatched):,}"))
    return blocks


def _method(command: str, sentences: Sequence[str]) -> Text:
    start = f"These are the verdicts of the {command} command, at {DEFAULT_THRESHOLD:.0%}."
    return Text(" ".join([start, *sentences]))


def _over_time(entries: Sequence[Entry]) -> tuple[list[Change], list[Block]]:
    changes, plots = [], []
    for steps in timelines(entries, DEFAULT_THRESHOLD):
        rows = [step.result for step in steps]
        own = [Change(s.result, s.previous, s.found) for s in steps if s.previous and s.found]
        changes += own
        if own and len(rows) > 2:
            plots.append((min(change.severity for change in own), _timeline(rows)))
    methods = methods_of(change.found for change in changes)
    blocks: list[Block] = [_method("history", methods)]
    if plots:
        ordered = [plot for _, plot in sorted(plots, key=lambda pair: pair[0])]
        blocks += [Text("Across runs, oldest first", "subheading"), Plots(ordered)]
    return changes, blocks


def _timeline(rows: Sequence[Entry]) -> Plot:
    points = [
        Point(place, row.median_s, row.number, *time_of(row)[1:])
        for place, row in enumerate(rows)
        if row.is_ranked
    ]
    # On a tighter scale, noise would look like a step.
    span = [point.y * (1 + side * 2 * DEFAULT_THRESHOLD) for point in points for side in (-1, 1)]
    last = rows[-1]
    setting = last.describe(name for name in last.conditions if not varying(rows, [name]))
    return Plot(
        " ".join(filter(None, [last.row.workload, last.place, last.params, setting])),
        Axis(labels=[row.run.name for row in rows]),
        Axis("time", "s", span=span),
        [Series(last.row.impl, last.row.impl, points, joined=True)],
        rows=[row.number for row in rows],
    )


def _answers(scope: str, changes: Sequence[Change]) -> Iterator[Text]:
    verdicts = Counter(str(change.found.verdict) for change in changes)
    counts = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items())
    yield Text(f"{scope}: {counts or 'no rows match'}.", "answer")
    for wanted in (("broken", "slower"), ("faster",)):
        for change in [each for each in changes if str(each.found.verdict) in wanted][:1]:
            new, old, found = change
            what = f"is now {new.status}"
            if new.is_ranked:
                times = f"{units.seconds(old.median_s)} → {units.seconds(new.median_s)}"
                more = "more" if found.ratio > 1 else "less"
                what = f"takes {abs(found.ratio - 1):.1%} {more} time: {times}"
            runs = f"{old.run.name} → {new.run.name}"
            runs += f"; {change.disturbances}" if change.disturbances else ""
            tone = _TONES[str(found.verdict)]
            word = "Worst" if tone == "bad" else "Best"
            yield Text(f"{new.row.workload} {new.name} {what} ({runs}).", "answer", tone, word)
    if causes := listed(c.found.why for c in changes if c.found.verdict == Verdict.NOT_COMPARABLE):
        yield Text(f"{causes}.", "answer", "unsure", "Not comparable")


def _table(changes: Sequence[Change], differing: Mapping[tuple[Path, Path], str]) -> Table:
    """`differing` is for changes between several pairs of runs."""
    ends = [abs(math.log(each.found.ratio)) for each in changes if each.found.high > 0]
    reach = 1.3 * max([*ends, math.log1p(DEFAULT_THRESHOLD)])

    def verdict(change: Change) -> Cell:
        name = str(change.found.verdict)
        return Cell(name, list(_TONES).index(name), _TONES[name])

    def ratio(change: Change) -> Cell | str:
        if math.isnan(change.found.high):
            return units.BLANK
        percent = 100 * (change.found.ratio - 1)
        text = f"{percent:+.1f}%" if round(percent, 1) else "0.0%"
        return Cell(text, round(percent, 4), verdict(change).tone)

    def interval(change: Change) -> Cell | str:
        low, middle, high = change.found.low, change.found.ratio, change.found.high
        if math.isnan(high):
            return units.BLANK
        ratios = (low, middle, middle, middle, high)
        shape = fields.box((math.log(max(each, 1e-9)) for each in ratios), reach)
        text = f"{low - 1:+.1%} to {high - 1:+.1%}"
        return Cell(text, high / middle, verdict(change).tone, shape)

    def note(change: Change) -> str:
        other = differing.get(change.jobs) and f"other {differing[change.jobs]}"
        return "; ".join(filter(None, [change.found.why, change.disturbances, other]))

    columns = [
        *fields.keys([change.new for change in changes]),
        Field("verdict", verdict, "text", "lead"),
        Field("change", ratio, role="lead"),
        Field("new", lambda each: fields.time_or_status(each.new), role="lead"),
        Field("old", lambda each: fields.time_or_status(each.old)),
        Field("old run", lambda each: each.old.run.name if differing else "", "text"),
        Field("interval", interval, "box"),
        Field("note", note, "prose"),
    ]
    table = fields.table("Changes", changes, columns, in_details=True)
    table.old_rows = [change.old.number for change in changes]
    return table
