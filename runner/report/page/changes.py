"""What changed? The verdicts are those of `compare` for two paths, and else of `history`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from runner.flags import Flag
from runner.report import units
from runner.report.compare import DEFAULT_THRESHOLD, Comparison, compare
from runner.report.differences import differences
from runner.report.history import METHOD, origin_of, timelines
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
from runner.report.page.entries import Entry, differing
from runner.report.page.fields import Field
from runner.report.page.scaling import time_of
from runner.report.page.words import count, listed, without_folders
from runner.report.tables import remarks
from runner.report.verdict import Judgement, Verdict, methods_of
from runner.workload import BadInput

#: Worst first.
_TONES: dict[str, Tone] = {
    "broken": "bad",
    "slower": "bad",
    "unclear": "unsure",
    "faster": "good",
    "fixed": "good",
    "same": "",
    "unmeasured": "quiet",
}
#: What can move a time without any change in the code, and doesn't widen its interval.
_DISTURBANCES = (Flag.SHARED_GPU, Flag.THROTTLED, Flag.DRIFTING)
#: By the `id` of the stored row, which a frame's records keep as `raw`.
_ByRow = dict[int, Entry]


class Change(NamedTuple):
    new: Entry
    old: Entry
    found: Judgement

    @property
    def severity(self) -> tuple[int, bool, float]:
        ratio = 1.0 if math.isnan(self.found.ratio) else self.found.ratio
        # Of the gains, the largest is the one to read first.
        order = ratio if self.found.verdict == Verdict.FASTER else -ratio
        return list(_TONES).index(str(self.found.verdict)), bool(self.other_method), order

    @property
    def other_method(self) -> str:
        names = differing([self.old, self.new], [*METHOD, "device_name", "mode"])
        return ", ".join(f"{self.old[name]} → {self.new[name]}" for name in names)

    @property
    def disturbances(self) -> str:
        sides = {"old": remarks(self.old), "new": remarks(self.new)}
        found = ((side, flag.value) for side in sides for flag in _DISTURBANCES)
        return ", ".join(f"{side}: {name}" for side, name in found if name in sides[side])


def changes_section(frame: pd.DataFrame, entries: Sequence[Entry], paths: int) -> Section | None:
    if len({entry.run for entry in entries}) < 2:
        return None
    sides = [[entry for entry in entries if entry.run.side == side] for side in (0, 1)]
    by_row = {id(entry.raw): entry for entry in entries}
    comparison, notes = None, []
    if paths == 2 and all(sides):
        try:
            comparison = _compared(frame, *sides)
        except BadInput as error:
            notes.append(Text(f"The two paths are not compared as old and new. {error}"))
    if comparison:
        changes = _changes(comparison.judged, by_row)
        old, new = (listed(entry.run.name for entry in side) for side in sides)
        scope, more = f"From {old} to {new}", _about_comparison(comparison, changes)
    else:
        changes, more = _over_time(frame, by_row)
        scope = "Each row against its last earlier run"
    if not (changes or comparison or notes):
        return None
    changes.sort(key=lambda change: change.severity)
    answers = list(_answers(scope, changes))
    if comparison and comparison.unmatched:
        only = f"{count(len(comparison.unmatched), 'row')} measured on one side only."
        answers.append(Text(f"Not compared: {only}", "answer", "quiet"))
    table = [_table(changes, named=not comparison)] if changes else []
    blocks = [*answers, *notes, *table, *more]
    return Section("changes", "Changes", "What changed?", answers, blocks)


def _compared(frame: pd.DataFrame, old: list[Entry], new: list[Entry]) -> Comparison:
    def side(entries: list[Entry]) -> pd.DataFrame:
        rows = frame.iloc[[entry.number for entry in entries]]
        rows.attrs = {"swept": list({key: 0 for each in entries for key in each.job.plan.swept})}
        return rows

    return compare(side(old), side(new), DEFAULT_THRESHOLD)


def _changes(judged: Iterable[tuple[Any, Any, Judgement]], entries: _ByRow) -> list[Change]:
    return [
        Change(entries[id(new["raw"])], entries[id(old["raw"])], found)
        for old, new, found in judged
    ]


def _about_comparison(comparison: Comparison, changes: Sequence[Change]) -> list[Block]:
    blocks: list[Block] = [Text(warning, "note", "unsure") for warning in comparison.warnings]
    mean = comparison.geomean
    geomean = [f"The geomean of new over old time is {mean:.3f}."] if mean else []
    blocks.append(_method("compare", [*geomean, *comparison.methods]))
    if comparison.unmatched:
        lines = Text(without_folders("\n".join(comparison.unmatched)), "code")
        blocks.append(Fold("Rows on one side only", [lines], f"{len(comparison.unmatched):,}"))
    jobs = {(each.old.run, each.new.run): (each.old.job, each.new.job) for each in changes}
    found = {line: 0 for old, new in jobs.values() for line in differences(old.path, new.path)}
    if found:
        lines = Text(without_folders("\n".join(found)), "code")
        blocks.append(Fold("What else differs", [lines], "hardware, software and source"))
    return blocks


def _method(command: str, sentences: Sequence[str]) -> Text:
    start = f"These are the verdicts of the {command} command, at {DEFAULT_THRESHOLD:.0%}."
    return Text(" ".join([start, *sentences]))


def _over_time(frame: pd.DataFrame, by_row: _ByRow) -> tuple[list[Change], list[Block]]:
    origins = {path: origin_of(path) for path in {entry.job.path for entry in by_row.values()}}
    changes, plots = [], []
    for steps in timelines(frame, origins, DEFAULT_THRESHOLD):
        rows = [by_row[id(step.row["raw"])] for step in steps]
        own = _changes(
            ((each.previous, each.row, each.found) for each in steps if each.found), by_row
        )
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
        Point(place, row["median_s"], row.number, *time_of(row)[1:])
        for place, row in enumerate(rows)
        if row.is_ok
    ]
    # On a tighter scale, noise would look like a step.
    span = [point.y * (1 + side * 2 * DEFAULT_THRESHOLD) for point in points for side in (-1, 1)]
    last = rows[-1]
    setting = last.describe(name for name in last.conditions if not differing(rows, [name]))
    return Plot(
        " ".join(filter(None, [last.raw.workload, last.place, last.params, setting])),
        Axis(labels=[row.run.name for row in rows]),
        Axis("time", "s", span=span),
        [Series(last.raw.impl, last.raw.impl, points, joined=True)],
        rows=[row.number for row in rows],
    )


def _answers(scope: str, changes: Sequence[Change]) -> Iterator[Text]:
    verdicts = Counter(str(change.found.verdict) for change in changes)
    counts = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items())
    yield Text(f"{scope}: {counts or 'no rows match'}.", "answer")
    for wanted in (("broken", "slower"), ("faster",)):
        for change in [each for each in changes if str(each.found.verdict) in wanted][:1]:
            new, old, found = change
            what = f"is now {new['status']}"
            if new.is_ok:
                times = f"{units.seconds(found.old_s)} → {units.seconds(found.new_s)}"
                more = "more" if found.ratio > 1 else "less"
                what = f"takes {abs(found.ratio - 1):.1%} {more} time: {times}"
            runs = f"{old.run.name} → {new.run.name}"
            runs += f", but measured as {change.other_method}" if change.other_method else ""
            runs += f"; {change.disturbances}" * bool(change.disturbances)
            tone = _TONES[str(found.verdict)]
            word = "Worst" if tone == "bad" else "Best"
            yield Text(f"{new.raw.workload} {new.name} {what} ({runs}).", "answer", tone, word)


def _table(changes: Sequence[Change], named: bool) -> Table:
    ends = [abs(math.log(each.found.ratio)) for each in changes if each.found.ratio > 0]
    reach = 1.3 * max([*ends, math.log1p(DEFAULT_THRESHOLD)])

    def verdict(change: Change) -> Cell:
        name = str(change.found.verdict)
        return Cell(name, list(_TONES).index(name), _TONES[name])

    def ratio(change: Change) -> Cell | str:
        if math.isnan(change.found.ratio):
            return units.BLANK
        percent = 100 * (change.found.ratio - 1)
        text = f"{percent:+.1f}%" if round(percent, 1) else "0.0%"
        return Cell(text, round(percent, 4), verdict(change).tone)

    def interval(change: Change) -> Cell | str:
        low, middle, high = change.found.low, change.found.ratio, change.found.high
        if math.isnan(middle):
            return units.BLANK
        ratios = (low, middle, middle, middle, high)
        places = (0.5 + math.log(max(each, 1e-9)) / reach / 2 for each in ratios)
        shape = tuple(round(min(max(place, 0), 1), 3) for place in places)
        return Cell(
            f"{low - 1:+.1%} to {high - 1:+.1%}", high / middle, verdict(change).tone, shape
        )

    def time(entry: Entry, seconds: float) -> Cell | str:
        return fields.number("_s", seconds) if entry.is_ok else fields.status(entry)

    def note(change: Change) -> str:
        parts = change.found.why or change.other_method, change.disturbances
        return "; ".join(filter(None, parts))

    table = fields.table(
        "Changes",
        changes,
        [
            *fields.keys([change.new for change in changes]),
            Field("verdict", verdict, "text", "lead"),
            Field("change", ratio, role="lead"),
            Field("new", lambda each: time(each.new, each.found.new_s), role="lead"),
            Field("old", lambda each: time(each.old, each.found.old_s)),
            Field("old run", lambda each: each.old.run.name * named, "text"),
            Field("interval", interval, "box"),
            Field("note", note, "prose"),
        ],
        in_details=True,
    )
    table.old_rows = [change.old.number for change in changes]
    return table
