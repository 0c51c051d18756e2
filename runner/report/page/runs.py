"""The runs on a page: each once, under a name that a reader can tell from the others."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.config.trust import needs_trust
from runner.config.yaml_reader import read_yaml
from runner.report.history import Origin, origin_of
from runner.report.page.blocks import Block, Facts, Fold, Section, Text
from runner.report.page.phrases import listed, without_folders
from runner.report.units import command_for, count
from runner.store.read import StoredJob, Warn, read_config_text, read_environment
from runner.store.records import CONFIG
from runner.store.snapshot import read_imports
from runner.workload import BadInput

_MADE_UP_NAME = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_.*_[0-9a-f]{6}")
_LONGEST_CONFIG = 20_000


@dataclass(eq=False)
class Run:
    jobs: list[StoredJob]
    #: The path without the author's own folders.
    shown: Path
    #: Which of the command's paths it was found under.
    side: int
    origin: Origin
    config: str
    name: str = ""

    @property
    def date(self) -> str:
        return self.origin.created[:16].replace("T", " ")

    @property
    def workloads(self) -> str:
        return listed((row.workload for job in self.jobs for row in job.rows[:1]), 2)

    def command(self, job: StoredJob | None = None) -> str:
        """Reproduces one job, or the whole run. Empty where that can't be done."""
        if self.jobs[0].plan.in_process:
            return ""
        within = os.path.relpath(job.path, job.run) if job else ""
        flags = {flag for each in ([job] if job else self.jobs) for flag in _flags_for(each.path)}
        return " ".join([command_for("reproduce", self.shown / within), *sorted(flags)])


def _flags_for(job: Path) -> list[str]:
    """For a reader who didn't make the run, and hasn't the files that it ran."""
    imports = read_imports(job)
    sources = [file for file in imports.files.values() if file.is_source] if imports else []
    if any(file.saved for file in sources) and all(f.saved or f.withheld for f in sources):
        return ["--snapshot", "--trust"]
    try:
        saved = read_yaml(job / CONFIG) if read_config_text(job) else None
    except BadInput:
        return []
    return ["--trust"] if isinstance(saved, dict) and needs_trust(saved) else []


def shown_path(path: Path, given: Path) -> Path:
    """From the current folder if it is below that, and else from the last part of `given`."""
    path, here = Path(os.path.abspath(path)), Path.cwd()
    if here in path.parents and here != here.parent:
        return path.relative_to(here)
    given = Path(os.path.abspath(given))
    # The folder above a made-up name is what its author chose, as in before/ and after/.
    start = given.parent.parent if _MADE_UP_NAME.fullmatch(given.name) else given.parent
    return path.relative_to(start) if start in path.parents else Path(path.name)


def gather_runs(found: Sequence[tuple[Path, Sequence[StoredJob]]], note: Warn) -> list[Run]:
    """`found` has each of the command's paths, with its jobs.

    The oldest run comes first, except that of two paths the first is taken for the older.
    """
    origins = {job.path: origin_of(job.path) for _, jobs in found for job in jobs}
    originals = _originals([job for _, jobs in found for job in jobs], origins)
    runs: dict[Path, Run] = {}
    copies: dict[Path, Path] = {}
    for side, (given, jobs) in enumerate(found):
        for job in jobs:
            if (original := originals[id(job)]) is not job:
                if original.run != job.run:
                    copies[shown_path(job.run, given)] = original.run
            elif job.run in runs:
                runs[job.run].jobs.append(job)
            else:
                shown = shown_path(job.run, given)
                runs[job.run] = Run([job], shown, side, origins[job.path], _config_text(job.path))
    ordered = sorted(runs.values(), key=lambda run: run.origin.order)
    if len(found) == 2:
        ordered.sort(key=lambda run: run.side)
    _name(ordered)
    for copy, run in copies.items():
        note(f"{copy} is a copy of the run {runs[run].name}, so its rows are shown once.")
    return ordered


def _originals(jobs: Sequence[StoredJob], origins: dict[Path, Origin]) -> dict[int, StoredJob]:
    """By each job's id, the job to show for it. A copy may have been made before the run's end."""
    kept: dict[tuple[object, ...], list[StoredJob]] = defaultdict(list)
    originals = {}
    for job in sorted(jobs, key=lambda job: -len(job.rows)):
        start = [(row.key, row.samples_s) for row in job.rows[:1]] or job.run.name
        alike = kept[origins[job.path].created, job.plan.job, repr(start)]
        # As text, since a NaN equals nothing.
        same = (each for each in alike if repr(each.rows[: len(job.rows)]) == repr(job.rows))
        originals[id(job)] = next(same, job)
        if originals[id(job)] is job:
            alike.append(job)
    return originals


def _name(runs: Sequence[Run]) -> None:
    """By label or folder, with as much more as it takes to tell them apart."""
    one_folder = len(runs) > 1 and len({run.shown.parent for run in runs}) == 1
    for run in runs:
        folder = "" if one_folder else run.shown.parent.name
        if not _MADE_UP_NAME.fullmatch(run.shown.name):
            folder = run.shown.name
        labels = listed(job.plan.label for job in run.jobs if job.plan.label)
        run.name = labels or (folder != "outputs" and folder) or run.workloads or "run"
    for detail in (
        lambda run: run.shown.parent.name,
        lambda run: run.workloads,
        lambda run: run.date[5:],
    ):
        for alike in _namesakes(runs):
            if len(set(map(detail, alike))) > 1:
                for run in (run for run in alike if detail(run) not in ("", run.name)):
                    run.name += f" {detail(run)}"
    while groups := _namesakes(runs):
        for alike in groups:
            for number, run in enumerate(alike, start=1):
                run.name += f" #{number}"


def _namesakes(runs: Sequence[Run]) -> list[list[Run]]:
    by_name = defaultdict(list)
    for run in runs:
        by_name[run.name].append(run)
    return [alike for alike in by_name.values() if len(alike) > 1]


def _config_text(job: Path) -> str:
    text = read_config_text(job)
    return without_folders(text[:_LONGEST_CONFIG]) + ("\n…" if text[_LONGEST_CONFIG:] else "")


def runs_section(runs: Sequence[Run]) -> Section:
    folds: list[Block] = []
    for run in runs:
        devices = listed(row.device_name for job in run.jobs for row in job.rows if row.device_name)
        jobs = count(len(run.jobs), "job") if run.jobs[1:] else ""
        hint = [run.workloads, jobs, devices, run.date, run.origin.commit]
        folds.append(Fold(run.name, list(_about(run)), " · ".join(filter(None, hint))))
    return Section("runs", "Runs", "Runs", [], folds)


def _about(run: Run) -> Iterator[Block]:
    if command := run.command():
        yield Text(command, "command")
    facts: dict[str, list[str]] = {"directory": [str(run.shown)]}
    for job in run.jobs:
        environment = read_environment(job.path)
        for part in ("hardware", "software", "source"):
            section = environment.get(part)
            for name, value in section.items() if isinstance(section, dict) else ():
                if name != "files" and value is not None:
                    facts.setdefault(name, []).append(without_folders(str(value)))
    yield Facts([(name, listed(values, 8)) for name, values in facts.items()])
    yield Text("config.yaml of the first job" if run.jobs[1:] else "config.yaml", "subheading")
    yield Text(run.config, "code")
