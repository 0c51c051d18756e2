"""One self-contained HTML page about any set of runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec

from runner.report.page.breakdown import breakdown_section
from runner.report.page.changes import changes_section
from runner.report.page.details import details_of
from runner.report.page.entries import entries_of
from runner.report.page.failures import failures_section
from runner.report.page.fastest import fastest_section
from runner.report.page.images import images_section
from runner.report.page.limits import limits_of
from runner.report.page.models import models_section
from runner.report.page.phrases import listed, without_folders
from runner.report.page.roofline import limit_section
from runner.report.page.runs import Run, gather_runs, runs_section, shown_path
from runner.report.results import read_jobs, results_of
from runner.report.selection import grouped
from runner.report.units import count
from runner.store.read import Warn

_HERE = Path(__file__).parent


def render_report(paths: Sequence[Path], warn: Warn) -> str:
    warnings: list[str] = []
    found = [(path, list(read_jobs([path], warnings.append))) for path in paths]
    runs = gather_runs(found, warnings.append)
    results = results_of((job for run in runs for job in run.jobs), warnings.append)
    entries = entries_of(results, runs)
    limits = limits_of(entries)
    failures = failures_section(entries)
    is_urgent = any(e.status.is_failure or (e.times and not e.competes) for e in entries)
    sections = [
        changes_section(entries, len(paths)),
        failures if is_urgent else None,
        models_section(entries),
        fastest_section(entries, limits),
        limit_section(limits),
        breakdown_section(entries),
        images_section(entries, warnings.append),
        None if is_urgent else failures,
        runs_section(runs),
    ]
    warnings = list(dict.fromkeys(warnings))
    for warning in warnings:
        warn(warning)
    statuses = Counter(entry.status for entry in entries)
    about = [count(len(runs), "run"), *(f"{n:,} {status}" for status, n in statuses.items())]
    about.append(listed(entry.row.device_name for entry in entries if entry.row.device_name))
    workloads = grouped(entries, lambda entry: entry.row.workload)
    page = {
        "title": f"Benchmarks: {listed(workloads) or 'no rows'}",
        "about": " · ".join(filter(None, about)),
        "warnings": [_for_others(warning, runs, paths) for warning in warnings],
        "rivals": [list(grouped(rows, lambda row: row.row.impl)) for rows in workloads.values()],
        "sections": list(filter(None, sections)),
        "details": details_of(entries),
    }
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = environment.from_string(_read("static/page.html.jinja"))
    return template.render(page=msgspec.to_builtins(page), read=_read)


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
