"""Takes a request to a finished run directory."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from runner.config.catalog import Catalog
from runner.config.overrides import is_hydra_override
from runner.config.validate import check_parallel
from runner.execute.supervisor.fork_client import ForkClient
from runner.observer import Observer
from runner.report.differences import differences
from runner.report.units import command_for
from runner.runs.cluster import HydraPlugin, wait_for_submitted
from runner.runs.jobs import create_run, relocate, unfinished_jobs, write_summaries
from runner.runs.launchers import InParallel, InTurn, Launcher
from runner.runs.request import Expanded, Request, catalog_for, expand, saved_jobs
from runner.runs.snapshots import leave_snapshot, use_snapshot
from runner.store import records
from runner.store.read import find_jobs
from runner.store.write import check_writable, refuse_links
from runner.workload import BadInput


def start(request: Request, observer: Observer) -> Path:
    """Measure into a new run directory."""
    return _start(expand(request, observer), observer)


def _start(expanded: Expanded, observer: Observer) -> Path:
    check_writable(Path(os.path.expanduser(expanded.jobs[0].config.out)))
    launcher = _launcher(expanded.catalog, observer, expanded.jobs[0].config.parallel)
    with ForkClient() as client:
        run, jobs = create_run(
            expanded, client, launcher.is_local, launcher.check, launcher.provenance
        )
        with _summary_whatever_happens(run, observer):
            launcher.launch(run, jobs, client)
    return run


def resume(request: Request, observer: Observer) -> Path:
    """Measure the rows that the run at `request.source` lacks."""
    run = request.source or Path()
    counts = [
        "1",
        *(text.partition("=")[2] for text in request.overrides if text.startswith("parallel=")),
    ]
    overrides = [text for text in request.overrides if not text.startswith("parallel=")]
    catalog = catalog_for(request, list(filter(is_hydra_override, overrides)), observer)
    launcher = _launcher(catalog, observer, check_parallel(counts[-1]))
    paths = saved_jobs(run, observer)
    for folder in {run, *paths}:
        refuse_links(folder)
    for folder in (run, run.absolute().parent):  # The second is the sweep of a single job.
        wait_for_submitted(folder, observer)
    jobs = unfinished_jobs(paths, request.trust, observer)
    for text in filterfalse(is_hydra_override, overrides):
        if not launcher.is_local:
            raise BadInput(f"With a launcher, resume can't change '{text}'. Use reproduce.")
        for job in jobs:
            relocate(job.config, *text.partition("=")[::2])
    with _summary_whatever_happens(run, observer):
        if jobs:
            with ForkClient() as client:
                launcher.launch(run, jobs, client)
        else:
            observer.say("There is nothing left to measure.")
    return run


def reproduce(
    request: Request, observer: Observer, from_snapshot: bool = False
) -> tuple[Path, Path, Sequence[str]]:
    """The old run, the new one, and what differs in their hardware, software and source."""
    old = request.source or Path()
    old = old.parent if old.name == records.CONFIG else old
    saved_jobs(old, observer)
    expanded = expand(replace(request, source=old), observer, trust_own=True)
    for job in expanded.jobs:
        (use_snapshot if from_snapshot else leave_snapshot)(job, request.trust)
    new = _start(expanded, observer)
    changes: list[str] = []
    for job, made in zip(expanded.jobs, find_jobs(new, observer.say), strict=True):
        changes += map(str, differences(job.origin or made, made))
    return old, new, list(dict.fromkeys(changes))


def _launcher(catalog: Catalog, observer: Observer, parallel: str) -> Launcher:
    target = str(catalog.load([]).hydra.launcher._target_) if catalog.hydra_overrides else ""
    if not target or target.endswith(".BasicLauncher"):
        return (InTurn if parallel == "1" else InParallel)(catalog, observer, parallel)
    if parallel != "1":
        raise BadInput("Hydra's launcher places the jobs itself. Leave out parallel.")
    return HydraPlugin(catalog, observer)


@contextmanager
def _summary_whatever_happens(run: Path, observer: Observer) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError):
        with suppress(OSError):
            write_summaries(run)
        observer.say(f"Finished rows are kept. Continue with: {command_for('resume', run)}")
        raise
    write_summaries(run)
