"""The commands that measure: run, reproduce and resume."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli.cluster import launch, uses_launcher
from runner.cli.hydra_flags import answer_hydra_flags
from runner.cli.request import Request, catalog_for, read_request, saved_jobs
from runner.cli.runs import check_request, create_run, relocate, reopen, run_here, unfinished_jobs
from runner.cli.terminal import say, show
from runner.config.overrides import is_hydra_override
from runner.execute.workers import Workers
from runner.report.units import command_for
from runner.store import records
from runner.store.read import find_jobs, read_environment
from runner.workload import BadInput

if TYPE_CHECKING:
    import pandas as pd


def run_command(arguments: argparse.Namespace) -> int:
    if answer_hydra_flags(arguments):
        return 0
    return _present(perform(read_request(arguments)), arguments.format)


def perform(request: Request) -> Path:
    """Measure a request into a new run directory."""
    check_request(request)
    here = not uses_launcher(request.catalog)
    with Workers() as workers:
        run, jobs = create_run(request, workers, here)
        with _summary_whatever_happens(run):
            if here:
                run_here(jobs, workers)
            else:
                launch(run, [job.path for job in jobs], request.catalog)
    return run


def resume_command(arguments: argparse.Namespace) -> int:
    run: Path = arguments.source
    catalog = catalog_for(arguments, list(filter(is_hydra_override, arguments.overrides)))
    jobs = unfinished_jobs(saved_jobs(run), arguments.trust)
    for text in filterfalse(is_hydra_override, arguments.overrides):
        if uses_launcher(catalog):
            raise BadInput(f"With a launcher, resume can't change '{text}'. Use reproduce.")
        key, _, reference = text.partition("=")
        for _, config in jobs:
            relocate(config, key, reference)
    if not jobs:
        say("There is nothing left to measure.")
    with _summary_whatever_happens(run):
        if jobs and uses_launcher(catalog):
            launch(run, [stored.path for stored, _ in jobs], catalog)
        elif jobs:
            with Workers() as workers:
                run_here(reopen(jobs, workers), workers)
    return _present(run, arguments.format)


def reproduce_command(arguments: argparse.Namespace) -> int:
    from runner.cli.reading import show_comparison
    from runner.report.compare import environment_changes
    from runner.report.frame import load_frame
    from runner.report.sheet import Column, Sheet

    if arguments.source.name == records.CONFIG:
        arguments.source = arguments.source.parent
    saved_jobs(arguments.source)
    request = read_request(arguments)
    run = perform(request)
    changes = {
        change: None
        for old, new in zip(request.origins, find_jobs(run, say), strict=True)
        if old
        for change in environment_changes(read_environment(old), read_environment(new))
    }
    if arguments.format in ("table", "markdown"):
        title = f"{len(changes) or 'No'} differences in hardware, software and source"
        listed = [Column("difference", list(changes), numeric=False)] if changes else []
        show([Sheet(title, listed, [])], arguments.format)
        print()
    else:
        for change in changes:
            say(change)
    new_rows = load_frame([run], say)
    show_comparison(load_frame([arguments.source], say), new_rows, arguments)
    say(f"Saved in {run}")
    return _exit_code(new_rows)


@contextmanager
def _summary_whatever_happens(run: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError):
        with suppress(OSError):
            _write_summaries(run)
        say(f"Finished rows are kept. Continue with: {command_for('resume', run)}")
        raise
    _write_summaries(run)


def _write_summaries(run: Path) -> None:
    """The run's own, its sweep's if it is one job of one, and any that a kill left out."""
    from runner.report.export import write_summary
    from runner.report.frame import load_frame

    def ignore(warning: str) -> None:
        pass

    def is_stale(job: Path) -> bool:
        summary, results = job / records.SUMMARY, job / records.RESULTS
        return not summary.exists() or (
            results.exists() and summary.stat().st_mtime_ns < results.stat().st_mtime_ns
        )

    sweep = [folder for folder in [run.absolute().parent] if (folder / records.SWEEP).exists()]
    for folder in [run, *sweep, *filter(is_stale, find_jobs(run, ignore))]:
        write_summary(load_frame([folder], ignore), folder)


def _present(run: Path, form: str) -> int:
    from runner.cli.reading import show_results
    from runner.report.frame import load_frame

    frame = load_frame([run], say)
    show_results(frame, form)
    say(f"Saved in {run}")
    return _exit_code(frame)


def _exit_code(frame: pd.DataFrame) -> int:
    statuses = set(frame["status"])
    return int(
        "ok" not in statuses or not statuses <= {"ok", "skipped"} or not frame.attrs["whole"]
    )
