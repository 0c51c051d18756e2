"""A summary's rows as the page knows them: numbered, named, and tied to their runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from runner.report import units
from runner.report.compare import swept_keys
from runner.report.frame import width_of
from runner.report.history import METHOD
from runner.report.page.runs import Run
from runner.report.page.words import folders_to_keep, without_folders
from runner.report.totals import rank
from runner.store.read import StoredJob
from runner.store.records import Row

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

_SPEAK_FOR_THEMSELVES = ("precision", "device_name", "mode", "regime", "label")


@dataclass(eq=False)
class Entry:
    number: int
    record: dict[Any, Any]
    run: Run
    job: StoredJob
    #: The columns, besides size and case, in which the rows of its workload differ.
    conditions: list[str] = field(default_factory=list)
    #: For a sentence about the row, if its workload has several runs.
    in_run: str = ""
    #: Half the width of its speed-up's interval, as a logarithm. Few samples give their range.
    margin: float = 0.0
    kept_folders: int = 0

    def __getitem__(self, column: str) -> Any:
        return self.record.get(column)

    def figure(self, column: str) -> float | None:
        """None unless it is a finite number, as a workload may put anything in a metric."""
        value = self[column]
        return value if type(value) in (int, float) and abs(value) < math.inf else None

    @property
    def raw(self) -> Row:
        return self.record["raw"]

    @property
    def is_ok(self) -> bool:
        return self["status"] == "ok"

    @property
    def computes_in(self) -> str:
        """A rival may work in another precision than its job's, and say so in this column."""
        own = self["computes_in"]
        return own if isinstance(own, str) else self.raw.precision

    @property
    def volume(self) -> float:
        lengths = (part[:30] for part in self.raw.size.split("x") if part.isdecimal())
        return min(math.prod(map(float, lengths)), 1e300)

    @property
    def contest(self) -> tuple[object, ...]:
        """Shared by the rows that were measured against each other."""
        return self.job.path, self.raw.precision, self.raw.size, self.raw.case

    @property
    def place(self) -> str:
        return f"{self.raw.case} {self.raw.size}".strip()

    @property
    def params(self) -> str:
        return self.label(self.raw.params) if self.raw.params else ""

    def label(self, value: Any) -> str:
        """The value of a swept key or of params, which may hold a path."""
        return without_folders(units.label(value), self.kept_folders)

    def describe(self, columns: Iterable[str]) -> str:
        known = (name for name in columns if not units.is_blank(self[name]))
        return " ".join(
            f"{name}=" * (name not in _SPEAK_FOR_THEMSELVES) + self.label(self[name])
            for name in known
        )

    @cached_property
    def setting(self) -> str:
        return self.describe(self.conditions)

    @cached_property
    def name(self) -> str:
        """Within its run and workload."""
        return " ".join(filter(None, [self.raw.impl, self.params, self.place, self.setting]))


def entries_of(frame: pd.DataFrame, runs: Sequence[Run]) -> list[Entry]:
    """The frame must have its `raw` rows. An entry's number is its place in the frame."""
    homes = {job.path: (run, job) for run in runs for job in run.jobs}
    rows = enumerate(frame.to_dict("records"))
    entries = [Entry(number, row, *homes[row["folder"]]) for number, row in rows]
    candidates = dict.fromkeys(["device_name", "precision", *swept_keys(frame), "mode", "regime"])
    for members in grouped(entries, lambda entry: entry.raw.workload).values():
        conditions = differing(members, [*candidates, *_note_fallbacks(members)])
        several = len({entry.run for entry in members}) > 1
        for entry in members:
            entry.conditions, entry.in_run = conditions, f" (run {entry.run.name})" * several
        values = (entry[name] for entry in members for name in (*conditions, "params"))
        kept = folders_to_keep(units.label(value) for value in values if "/" in str(value))
        for entry in members:
            entry.kept_folders = kept
    by_name = {(entry.contest, entry.raw.name): entry for entry in entries}
    for entry in (entry for entry in entries if entry.figure("speedup")):
        baseline = by_name[entry.contest, entry["baseline"]]
        entry.margin = math.hypot(width_of(entry), width_of(baseline))
    return entries


def _note_fallbacks(entries: Sequence[Entry]) -> Iterator[str]:
    """Adds a column for a swept method that a row didn't get, or two jobs would look alike."""
    for name in METHOD:
        asked = {entry: entry.job.plan.swept.get(name) for entry in entries}
        if any(entry[name] and value not in (None, entry[name]) for entry, value in asked.items()):
            for entry, value in asked.items():
                entry.record[f"asked {name}"] = value
            yield f"asked {name}"


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def differing(entries: Sequence[Entry], columns: Iterable[str]) -> list[str]:
    def values(name: str) -> set[str]:
        return {str(entry[name]) for entry in entries if not units.is_blank(entry[name])}

    return [name for name in columns if len(values(name)) > 1]


def leaders(entries: Iterable[Entry]) -> list[Entry]:
    """Each implementation with its best params only, as `summary --best` has it."""
    groups = grouped(entries, lambda entry: (entry.contest, entry.raw.impl))
    return [min(group, key=rank) for group in groups.values()]
