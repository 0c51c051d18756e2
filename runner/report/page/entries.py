"""A summary's rows as the page knows them: numbered, named, and tied to their runs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

from runner.flags import Flag, flag_name
from runner.report import units
from runner.report.compare import further_keys
from runner.report.history import METHOD
from runner.report.page.phrases import folders_to_keep, without_folders
from runner.report.page.runs import Run
from runner.report.result import Result
from runner.report.selection import grouped, leaders, varying
from runner.store.migrate import DOUBTING_FLAGS

#: Less reads as 1.00×.
LEAST_MARGIN = 0.005
_SPEAK_FOR_THEMSELVES = ("precision", "device_name", "mode", "regime", "label")


@dataclass(eq=False, kw_only=True)
class Entry(Result):
    number: int
    run: Run
    #: The columns, besides size and case, in which the rows of its workload differ.
    conditions: list[str] = field(default_factory=list)
    #: For a sentence about the row, if its workload has several runs.
    in_run: str = ""
    kept_folders: int = 0
    #: The fastest other implementation on its case, and its speed over that one's.
    rival: Entry | None = None
    lead: float = 1.0
    lead_margin: float = 0.0
    wins: bool = False
    loses: bool = False

    @cached_property
    def doubt(self) -> str:
        """A flag that keeps an `ok` row from winning or losing."""
        unchecked = () if self.is_baseline else (Flag.UNCHECKED.value,)
        kinds = (Flag.OVER_LIMIT.value, *DOUBTING_FLAGS, *unchecked)
        return next((flag for flag in self.row.flags if flag_name(flag) in kinds), "")

    @property
    def competes(self) -> bool:
        return self.is_ranked and not self.doubt

    def face(self, rival: Entry) -> None:
        self.rival, self.lead = rival, rival.median_s / self.median_s
        self.lead_margin = margin = max(math.hypot(self.width, rival.width), LEAST_MARGIN)
        self.wins, self.loses = math.log(self.lead) > margin, math.log(self.lead) < -margin

    def figure(self, column: str) -> float | None:
        """None unless it is a finite number, as a workload may put anything in a metric."""
        value = self.columns.get(column)
        return value if isinstance(value, int | float) and abs(value) < math.inf else None

    @property
    def computes_in(self) -> str:
        """A rival may work in another precision than its job's, and say so in this column."""
        own = self.row.metrics.get("computes_in")
        return own if isinstance(own, str) else self.row.precision

    @property
    def volume(self) -> float:
        lengths = (part[:30] for part in self.row.size.split("x") if part.isdecimal())
        return min(math.prod(map(float, lengths)), 1e300)

    @property
    def place(self) -> str:
        return f"{self.row.case} {self.row.size}".strip()

    @property
    def params(self) -> str:
        return self.label(self.row.params) if self.row.params else ""

    def label(self, value: object) -> str:
        """The value of a swept key or of params, which may hold a path."""
        return without_folders(units.label(value), self.kept_folders)

    def describe(self, columns: Iterable[str]) -> str:
        known = (name for name in columns if not units.is_blank(self.columns.get(name)))
        return " ".join(
            ("" if name in _SPEAK_FOR_THEMSELVES else f"{name}=") + self.label(self.columns[name])
            for name in known
        )

    @cached_property
    def setting(self) -> str:
        return self.describe(self.conditions)

    @cached_property
    def name(self) -> str:
        """Within its run and workload."""
        return " ".join(filter(None, [self.row.impl, self.params, self.place, self.setting]))


def entries_of(results: Sequence[Result], runs: Sequence[Run]) -> list[Entry]:
    homes = {job.path: run for run in runs for job in run.jobs}
    entries = []
    for number, result in enumerate(results):
        own = {each.name: getattr(result, each.name) for each in fields(Result)}
        entries.append(entry := Entry(**own, number=number, run=homes[result.job.path]))
        # Two directories may have one name, and their runs must still count as two.
        entry.run_name = entry.run.name
    for contest in grouped((e for e in entries if e.competes), lambda e: e.contest).values():
        best = sorted(leaders(contest), key=lambda entry: entry.median_s)[:2]
        for entry in contest:
            if others := [each for each in best if each.row.impl != entry.row.impl]:
                entry.face(others[0])
    candidates = ["device_name", "precision", *further_keys(results), "mode", "regime"]
    for members in grouped(entries, lambda entry: entry.row.workload).values():
        conditions = varying(members, [*candidates, *_note_fallbacks(members)])
        has_several_runs = len({entry.run for entry in members}) > 1
        values = (entry.columns.get(name) for entry in members for name in (*conditions, "params"))
        kept = folders_to_keep(units.label(value) for value in values if "/" in str(value))
        for entry in members:
            entry.conditions, entry.kept_folders = conditions, kept
            entry.in_run = f" (run {entry.run.name})" if has_several_runs else ""
    return entries


def _note_fallbacks(entries: Sequence[Entry]) -> Iterator[str]:
    """Adds a column for a swept method that a row didn't get, or two jobs would look alike."""
    for name in METHOD:
        asked = {entry: entry.job.plan.swept.get(name) for entry in entries}
        if any(each.columns[name] not in ("", value) for each, value in asked.items() if value):
            for entry, value in asked.items():
                entry.columns[f"asked {name}"] = value
            yield f"asked {name}"
