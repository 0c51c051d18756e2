"""Makes a run directory for a request, and takes its jobs to the end."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.cli.request import Request, read_saved
from runner.cli.terminal import ProgressDisplay, say
from runner.config.catalog import Catalog
from runner.config.jobs import build_jobs
from runner.config.overrides import Overrides
from runner.config.schema import Config
from runner.config.shared import saved_text
from runner.execute.source import changed_files
from runner.execute.supervisor import run_job
from runner.execute.survey import Survey, plan_of, survey
from runner.execute.workers import Workers
from runner.store import records
from runner.store.read import StoredJob, Unreadable, read_environment, read_job, read_plan
from runner.store.write import (
    check_writable,
    new_run_directory,
    run_name,
    write_job,
    write_json,
)
from runner.workload import BadInput

#: A cluster may give a resumed job another card of the same kind, which is no change.
_SAME_DEVICE = ("device_name", "sm_count", "power_limit_w")


@dataclass
class ReadyJob:
    path: Path
    config: Config
    hardware: dict[str, Any]
    rows_to_do: int


def check_request(request: Request) -> None:
    """The checks that need no worker."""
    check_writable(Path(request.jobs[0].config.out).expanduser())


def create_run(request: Request, workers: Workers, here: bool) -> tuple[Path, list[ReadyJob]]:
    """Raises BadInput, and writes nothing, if any job can't start.

    Jobs that won't run `here` are checked as if on a CPU, and planned where they start.
    """
    importlib.import_module("runner.report.tables")  # pandas loads while the server loads torch.
    configs = [job.config for job in request.jobs]
    stand_ins = configs if here else [replace(c, device="cpu", timer="auto") for c in configs]
    surveys = survey(workers, stand_ins)
    names = {config.workload["name"] for config in configs}
    run = Path(configs[0].out).expanduser() / run_name(names.pop() if len(names) == 1 else "sweep")
    ready = []
    with new_run_directory(run) as draft:
        for number, (job, found) in enumerate(zip(request.jobs, surveys, strict=True)):
            folder = str(number) if request.is_sweep else ""
            plan = plan_of(job.config, number, job.swept, found.cases if here else [])
            if here:
                write_job(draft / folder, found.pinned_text(job.config), plan, found.environment)
            else:
                write_job(draft / folder, saved_text(job.config), plan, None)
            rows = len(list(plan.row_keys()))
            ready.append(ReadyJob(run / folder, job.config, found.environment["hardware"], rows))
        if request.is_sweep:
            write_json(draft / records.SWEEP, {"jobs": len(ready)})
    return run, ready


def unfinished_jobs(paths: Sequence[Path], trusted: bool) -> list[tuple[StoredJob, Config]]:
    catalog, unfinished = Catalog(), []
    for path in paths:
        try:
            read_plan(path)
        except Unreadable as error:
            raise BadInput(f"{error} Use reproduce to run the job anew.") from None
        stored = read_job(path, say)
        if stored.missing or not stored.plan.cases:
            (job,) = build_jobs(catalog, read_saved(path, trusted), Overrides())[:1]
            unfinished.append((stored, job.config))
    return unfinished


def relocate(config: Config, key: str, reference: str) -> None:
    """Point a job at code that has moved. `reopen` checks that the code is the same."""
    impl = key.removeprefix("workload.impls.")
    section, name = (
        (config.workload, "_target_")
        if key == "workload._target_"
        else (config.workload["impls"], impl)
    )
    if name not in section or Path(section[name]).name != Path(reference).name:
        raise BadInput(
            f"resume can't change '{key}={reference}'. It takes only the new place of code that "
            "has moved. Use reproduce to run with a change."
        )
    section[name] = os.path.abspath(os.path.expanduser(reference))


def reopen(jobs: Sequence[tuple[StoredJob, Config]], workers: Workers) -> list[ReadyJob]:
    """Refuses before anything runs if a job would mix rows from different code or devices."""
    surveys = survey(workers, [config for _, config in jobs])
    for (stored, _), found in zip(jobs, surveys, strict=True):
        if stored.plan.cases:
            _refuse_changes(stored, found)
    ready = []
    for (stored, config), found in zip(jobs, surveys, strict=True):
        if not stored.plan.cases:
            stored.plan.cases = found.cases
            write_job(stored.path, found.pinned_text(config), stored.plan, found.environment)
        hardware = found.environment["hardware"]
        ready.append(ReadyJob(stored.path, config, hardware, len(stored.missing)))
    return ready


def _refuse_changes(stored: StoredJob, found: Survey) -> None:
    before, now = read_environment(stored.path), found.environment
    edited = changed_files(before.get("source", {}).get("files", {}), now["source"]["files"])
    old_device, new_device = before.get("hardware", {}), now["hardware"]
    if not before:
        change = f"its {records.ENVIRONMENT} can't be read"
    elif edited:
        change = f"the source has changed ({edited})"
    elif any(old_device.get(name) != new_device.get(name) for name in _SAME_DEVICE):
        old, new = (
            ", ".join(f"{name} {device[name]}" for name in _SAME_DEVICE if device.get(name))
            for device in (old_device, new_device)
        )
        change = f"the device has changed from ({old}) to ({new})"
    elif stored.plan.cases != found.cases:
        change = "the workload's cases or implementations have changed"
    else:
        return
    raise BadInput(f"Can't resume {stored.path}: {change}. Undo that, or use reproduce.")


def run_here(jobs: Sequence[ReadyJob], workers: Workers) -> None:
    from runner.report.export import write_summary
    from runner.report.frame import load_frame

    with ProgressDisplay(sum(job.rows_to_do for job in jobs)) as progress:
        for job in jobs:
            try:
                run_job(job.path, job.config, job.hardware, workers, progress)
            finally:
                write_summary(load_frame([job.path], lambda warning: None), job.path)
