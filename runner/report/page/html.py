"""One self-contained HTML page about any set of runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec

from runner.report.frame import frame_of, read_jobs
from runner.report.page.breakdown import breakdown_section
from runner.report.page.changes import changes_section
from runner.report.page.details import details_of
from runner.report.page.entries import entries_of, grouped
from runner.report.page.failures import failures_section
from runner.report.page.fastest import fastest_section
from runner.report.page.images import images_section
from runner.report.page.limits import limits_of
from runner.report.page.roofline import limit_section
from runner.report.page.runs import Run, gather_runs, runs_section, shown_path
from runner.report.page.words import count, listed, without_folders
from runner.store.read import Warn

_HERE = Path(__file__).parent


def render_report(paths: Sequence[Path], warn: Warn) -> str:
    warnings: list[str] = []
    found = [(path, list(read_jobs([path], warnings.append))) for path in paths]
    runs = gather_runs(found, warnings.append)
    frame = frame_of((job for run in runs for job in run.jobs), warnings.append, with_raw=True)
    # Two directories may have one name, and their runs must still count as two.
    names = {job.path: run.name for run in runs for job in run.jobs}
    frame["run"] = [names[folder] for folder in frame.get("folder", [])]
    entries = entries_of(frame, runs)
    limits = limits_of(entries)
    sections = [
        changes_section(frame, entries, len(paths)),
        fastest_section(entries, limits),
        limit_section(limits),
        breakdown_section(entries),
        images_section(entries, warnings.append),
        failures_section(entries),
        runs_section(runs),
    ]
    warnings = list(dict.fromkeys(warnings))
    for warning in warnings:
        warn(warning)
    statuses = Counter(entry["status"] for entry in entries)
    about = [count(len(runs), "run"), *(f"{n:,} {status}" for status, n in statuses.items())]
    about.append(listed(entry.raw.device_name for entry in entries if entry.raw.device_name))
    workloads = grouped(entries, lambda entry: entry.raw.workload)
    page = {
        "title": f"Benchmarks: {listed(workloads) or 'no rows'}",
        "about": " · ".join(filter(None, about)),
        "warnings": [_for_others(warning, runs, paths) for warning in warnings],
        "rivals": [list(grouped(rows, lambda row: row.raw.impl)) for rows in workloads.values()],
        "sections": list(filter(None, sections)),
        "details": details_of(entries),
    }
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_read("static/page.html.jinja")).render(
        page=msgspec.to_builtins(page), read=_read
    )


def _read(name: str) -> str:
    return (_HERE / name).read_text("utf-8")


def _for_others(text: str, runs: Sequence[Run], paths: Sequence[Path]) -> str:
    """Whole paths go first, since no pattern can tell where one with spaces ends."""
    shown = {run.jobs[0].run: run.shown for run in runs}
    shown |= {Path(os.path.abspath(path)): shown_path(path, path) for path in paths}
    for path, short in shown.items():
        if path.name:
            text = text.replace(str(path), str(short))
    return without_folders(text)
