"""Each row across runs and commits, with its steps marked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple

from runner.report import units
from runner.report.compare import IDENTITY, further_keys, time_or_status
from runner.report.result import Result
from runner.report.selection import AnyResult, row_columns, varying
from runner.report.sheet import Column, Sheet
from runner.report.tables import key_columns
from runner.report.verdict import Judgement, Verdict, judge
from runner.store.migrate import start_of
from runner.store.read import read_environment
from runner.store.snapshot import read_imports

#: How a row was timed. Within a job, these differ only where a row fell back to another method.
METHOD = ("timer", "cache", "regime")
_NO_ORDER = "their order is unknown: use compare OLD NEW"


class Origin(NamedTuple):
    #: Sorts jobs by age.
    order: tuple[float, str]
    created: str
    #: Of the user's code.
    commit: str


@dataclass
class Step(Generic[AnyResult]):
    result: AnyResult
    origin: Origin
    #: The columns that name its row.
    keys: list[str]
    #: The row in the last earlier run in which it was `ok`, and the verdict against that.
    previous: AnyResult | None = None
    found: Judgement | None = None
    #: Whether the two runs started at the same time, and differ.
    is_tie: bool = False

    @cached_property
    def columns(self) -> dict[str, Any]:
        own, found = self.result.columns, self.found
        return {
            **{name: own.get(name) for name in (*self.keys, "run", "label")},
            "created": self.origin.created,
            "commit": self.origin.commit,
            **{name: own[name] for name in ("status", "median_s")},
            "ratio": found and found.ratio,
            "step": found.verdict.value if found else "",
        }


def timelines(results: Sequence[AnyResult], threshold: float) -> Iterator[list[Step[AnyResult]]]:
    """Each row across runs, oldest first."""
    origins = {path: origin_of(path) for path in {result.job.path for result in results}}
    keys = [*further_keys(results), *IDENTITY, "device_name", "mode"]
    # A run under load is no successor of one in bursts. A failed row doesn't say which it is.
    under_load = {result.job.path for result in results if result.row.regime == "sustained"}
    shown = list(dict.fromkeys([*keys, "regime"])) if under_load else keys
    series: dict[str, dict[object, Step[AnyResult]]] = {}
    for result in sorted(results, key=lambda result: origins[result.job.path].order):
        origin = origins[result.job.path]
        # A copy of a run has its time and its samples.
        run = origin.created, tuple(result.row.samples_s) or result.run_name
        # A job that fell back to another's timer or cache is not that job's successor.
        asked = result.columns | {
            key: value for key, value in result.swept.items() if key in METHOD
        }
        identity = repr([*map(asked.get, keys), result.job.path in under_load])
        series.setdefault(identity, {}).setdefault(run, Step(result, origin, shown))
    for steps in series.values():
        last_ok = None
        for step in steps.values():
            if last_ok:
                _judge_step(last_ok, step, threshold)
            if step.result.is_ranked:
                last_ok = step
        yield list(steps.values())


def _judge_step(old: Step[AnyResult], new: Step[AnyResult], threshold: float) -> None:
    """A guess at the order of two runs could turn a loss into a gain."""
    new.previous, new.found = old.result, judge(old.result, new.result, threshold)
    new.is_tie = (
        old.origin.order[0] == new.origin.order[0]
        and old.result.run_name != new.result.run_name
        and new.found.verdict not in (Verdict.SAME, Verdict.NOT_COMPARABLE)
    )
    if new.is_tie:
        new.found = Judgement(Verdict.UNCLEAR, why=_NO_ORDER)


def tie_warnings(steps: Sequence[Step[Result]]) -> list[str]:
    runs = ((s.previous.run_name, s.result.run_name) for s in steps if s.is_tie and s.previous)
    return [f"No step from {old} to {new}, as {_NO_ORDER}." for old, new in dict.fromkeys(runs)]


def origin_of(job: Path) -> Origin:
    environment, imports = read_environment(job), read_imports(job)
    created, source = str(environment.get("created", "")), environment.get("source")
    commits = list(imports.commits.values()) if imports else []
    if not commits and isinstance(source, dict) and source.get("git_commit"):
        commits = [f"{source['git_commit']}{'+dirty' if source.get('git_dirty') else ''}"]
    try:
        age = datetime.strptime(created, "%Y-%m-%dT%H:%M:%S%z").timestamp()
    except ValueError:
        age = 0.0
    short = " ".join(commit[:8] + commit[40:] for commit in commits)
    return Origin((start_of(environment, age), str(job)), created, short)


def history_sheet(steps: Sequence[Step[Result]]) -> Sheet:
    keys = [*varying(steps, steps[0].keys if steps else []), *row_columns(steps)]
    verdicts = [step.columns["step"] for step in steps]
    marks = ["" if verdict in (Verdict.SAME, Verdict.UNCLEAR) else verdict for verdict in verdicts]
    runs = [s.result.job.plan.label or s.origin.created[:19] or s.result.run_name for s in steps]
    changes = [
        f"{step.found.ratio - 1:+.1%}" if step.found and step.found.ratio > 0 else units.BLANK
        for step in steps
    ]
    values = [
        Column("run", runs, numeric=False),
        Column("commit", [step.origin.commit or units.BLANK for step in steps], numeric=False),
        Column("time", [time_or_status(step.result) for step in steps]),
        Column("change", changes),
        Column("step", marks, numeric=False),
    ]
    note = "A step is a clear verdict against the last earlier run in which the row was ok."
    title = units.count(sum(mark not in ("", Verdict.NOT_COMPARABLE) for mark in marks), "step")
    return Sheet(title, key_columns(steps, list(dict.fromkeys(keys))), values, [note])
