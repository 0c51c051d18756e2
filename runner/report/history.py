"""Each row across runs and commits, with its steps marked."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from runner.report import units
from runner.report.compare import IDENTITY, swept_keys
from runner.report.frame import frame_of, is_tuned, varying
from runner.report.sheet import Column, Sheet
from runner.report.tables import key_columns
from runner.report.verdict import Judgement, Verdict, judge
from runner.store.read import StoredJob, Warn, read_environment
from runner.store.snapshot import read_imports

#: How a row was timed. Within a job, these differ only where a row fell back to another method.
METHOD = ("timer", "cache", "regime")
_NO_ORDER = "their order is unknown: use compare OLD NEW"


class Step(NamedTuple):
    row: Any
    #: The row in the last earlier run in which it was `ok`, and the verdict against that.
    previous: Any
    found: Judgement | None


class Origin(NamedTuple):
    #: Sorts jobs by age.
    order: tuple[float, str]
    created: str
    #: Of the user's code.
    commit: str


def _keys(frame: pd.DataFrame) -> list[str]:
    return [*swept_keys(frame), *IDENTITY, "device_name", "mode"]


def timelines(
    frame: pd.DataFrame, origins: Mapping[Path, Origin], threshold: float
) -> Iterator[list[Step]]:
    """Each row across runs, oldest first. The frame must have its `raw` rows."""
    keys = _keys(frame)
    series: dict[str, dict[Any, Any]] = {}
    # A run under load is no successor of one in bursts. A failed row doesn't say which it is.
    records = frame.to_dict("records")
    under_load = {row["folder"] for row in records if row["regime"] == "sustained"}
    for row in sorted(records, key=lambda row: origins[row["folder"]].order):
        # A copy of a run has its time and its samples.
        same_run = origins[row["folder"]].created, tuple(row["raw"].samples_s) or row["run"]
        # A job that fell back to another's timer or cache is not that job's successor.
        asked = json.loads(row["swept"] or "{}")
        identity = [asked.get(key, row[key]) if key in METHOD else row[key] for key in keys]
        series.setdefault(repr([*identity, row["folder"] in under_load]), {}).setdefault(
            same_run, row
        )
    for rows in series.values():
        steps, previous = [], None
        for row in rows.values():
            steps.append(
                Step(
                    row,
                    previous,
                    _judge_step(previous, row, origins, threshold) if previous else None,
                )
            )
            previous = row if row["status"] == "ok" else previous
        yield steps


def _judge_step(old: Any, new: Any, origins: Mapping[Path, Origin], threshold: float) -> Judgement:
    """Older runs have their start in whole seconds, and a guess could turn a loss into a gain."""
    found = judge(old, new, threshold)
    ages = {origins[row["folder"]].order[0] for row in (old, new)}
    is_tie = len(ages) == 1 and old["run"] != new["run"]
    if is_tie and found.verdict not in (Verdict.SAME, Verdict.UNMEASURED):
        return Judgement(Verdict.UNCLEAR, found.old_s, found.new_s, why=_NO_ORDER)
    return found


def history(jobs: Sequence[StoredJob], threshold: float, warn: Warn) -> pd.DataFrame:
    """Oldest first within each row. `step` is the verdict against the last run that was `ok`."""
    frame = frame_of(jobs, warn, with_raw=True)
    keys, origins = _keys(frame), {job.path: origin_of(job.path) for job in jobs}
    if (frame["regime"] == "sustained").any():
        keys = list(dict.fromkeys([*keys, "regime"]))
    lines = []
    ties: dict[str, None] = {}
    for row, previous, found in chain.from_iterable(timelines(frame, origins, threshold)):
        if found and found.why == _NO_ORDER:
            ties[f"No step from {previous['run']} to {row['run']}, as {_NO_ORDER}."] = None
        _, created, commit = origins[row["folder"]]
        line = {key: row[key] for key in (*keys, "run", "label", "status", "median_s")}
        line |= {"created": created, "commit": commit, "ratio": found and found.ratio}
        lines.append(line | {"step": str(found.verdict) if found else ""})
    for tie in ties:
        warn(tie)
    columns = [*keys, "run", "label", "created", "commit", "status", "median_s", "ratio", "step"]
    result = pd.DataFrame(lines, columns=list(dict.fromkeys(columns)))
    result.attrs = {"keys": keys}
    return result


def origin_of(job: Path) -> Origin:
    environment, imports = read_environment(job), read_imports(job)
    created, source = str(environment.get("created", "")), environment.get("source")
    commits = list(imports.commits.values()) if imports else []
    if not commits and isinstance(source, dict) and source.get("git_commit"):
        commits = [f"{source['git_commit']}{'+dirty' * bool(source.get('git_dirty'))}"]
    try:
        age = datetime.strptime(created, "%Y-%m-%dT%H:%M:%S%z").timestamp()
    except ValueError:
        age = 0.0
    if isinstance(exact := environment.get("created_s"), float) and abs(exact - age) < 2:
        age = exact
    short = " ".join(commit[:8] + commit[40:] for commit in commits)
    return Origin((age, str(job)), created, short)


def history_sheet(frame: pd.DataFrame) -> Sheet:
    rows = frame.to_dict("records")
    keys = list(
        dict.fromkeys(
            [*varying(frame, frame.attrs["keys"]), "size", "impl", *["params"] * is_tuned(frame)]
        )
    )
    times = [units.seconds(r["median_s"]) if r["status"] == "ok" else r["status"] for r in rows]
    steps = [
        row["step"] if row["step"] not in (Verdict.SAME, Verdict.UNCLEAR) else "" for row in rows
    ]
    values = [
        Column(
            "run", [str(row["label"] or row["created"][:19] or row["run"]) for row in rows], False
        ),
        Column("commit", [row["commit"] or units.BLANK for row in rows], numeric=False),
        Column("time", times),
        Column(
            "change",
            [units.BLANK if pd.isna(r["ratio"]) else f"{r['ratio'] - 1:+.1%}" for r in rows],
        ),
        Column("step", steps, numeric=False),
    ]
    count = sum(map(bool, steps))
    note = "A step is a clear verdict against the last earlier run in which the row was ok."
    if frame["device_name"].str.startswith("CPU").any():
        note += " With repeats on a CPU, the change allows for the host's speed; the time doesn't."
    return Sheet(f"{count} step{'s' * (count != 1)}", key_columns(frame, keys), values, [note])
