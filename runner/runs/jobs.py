"""Makes the job directories of a new run, and opens those of an unfinished one."""

from __future__ import annotations

import importlib
import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

from runner.config.catalog import Catalog
from runner.config.config_files import saved_text
from runner.config.overrides import Overrides
from runner.config.schema import Config
from runner.config.sweeps import Job, build_jobs
from runner.config.trust import code_references
from runner.execute.messages import Surveyed, SurveyTask
from runner.execute.provenance.record import Provenance
from runner.execute.supervisor.fork_client import ForkClient
from runner.files import HOME, write_atomically
from runner.observer import Observer
from runner.runs.request import Expanded, read_saved
from runner.store import records
from runner.store.read import (
    StoredJob,
    Unreadable,
    find_jobs,
    ignore,
    read_environment,
    read_job,
    read_plan,
)
from runner.store.records import Plan
from runner.store.snapshot import Imports, digest, read_imports
from runner.store.write import (
    new_run_directory,
    run_name,
    take_out_lines,
    write_job,
    write_json,
)
from runner.workload import BadInput

_COUNTER_COLUMNS = ("tensor_pct", "dram_pct", "occupancy_pct", "registers", "spill_bytes")
#: A cluster may give a resumed job another card of the same kind, which is no change.
_SAME_DEVICE = ("device_name", "sm_count", "power_limit_w")


@dataclass
class OpenJob:
    """A job directory that lacks rows."""

    path: Path
    config: Config
    #: What a worker on this machine found, if one has looked.
    found: Surveyed | None = None


def survey(client: ForkClient, configs: Sequence[Config], observer: Observer) -> list[Surveyed]:
    """Each job's cases and environment, from a worker. Raises BadInput if any job can't start."""
    # Jobs that name different code must not find each other's modules already imported.
    codes = [
        repr(
            (
                config.workload["_target_"],
                code_references(config),
                config.variables,
                config.checkout,
            )
        )
        for config in configs
    ]
    groups: dict[str, list[Config]] = {}
    for code, config in zip(codes, configs, strict=True):
        groups.setdefault(code, []).append(config)
    found: dict[str, deque[Surveyed]] = {code: deque() for code in groups}
    done = 0
    for code, jobs in groups.items():
        for reply in client.ask(SurveyTask(jobs), 600, jobs[0]):
            found[code].append(cast(Surveyed, reply))
            observer.preparing("Loading workloads", done := done + 1, len(configs))
    return [found[code].popleft() for code in codes]


def environment_of(found: Surveyed, provenance: Provenance) -> dict[str, Any]:
    return found.environment | {"source": provenance.summary(found.imports, found.workload_file)}


def pinned_text(config: Config, found: Surveyed) -> str:
    """config.yaml with the sizes that this device got, so that it runs the same anywhere."""
    sizes = config.sizes
    if found.environment["hardware"]["device"] == "cpu" and sizes.cpu_shapes is not None:
        sizes = replace(sizes, shapes=sizes.cpu_shapes)
    workload = config.workload | found.pinned
    return saved_text(replace(config, workload=workload, sizes=replace(sizes, cpu_shapes=None)))


def create_run(
    expanded: Expanded,
    client: ForkClient,
    here: bool,
    check: Callable[[Sequence[Surveyed]], None],
    provenance: Provenance,
) -> tuple[Path, list[OpenJob]]:
    """Raises BadInput, and writes nothing, if any job can't start.

    Jobs that won't run `here` are checked as if on a CPU, and planned where they start.
    """
    importlib.import_module("runner.report.frames")  # pandas loads while the server loads torch.
    configs = [job.config for job in expanded.jobs]
    stand_ins = configs if here else [replace(c, device="cpu", timer="auto") for c in configs]
    check(surveys := survey(client, stand_ins, provenance.observer))
    names = {config.workload["name"] for config in configs}
    run = Path(os.path.expanduser(configs[0].out)) / run_name(
        names.pop() if len(names) == 1 else "sweep"
    )
    jobs = []
    with new_run_directory(run) as draft:
        for number, (job, found) in enumerate(zip(expanded.jobs, surveys, strict=True)):
            folder, config = str(number) if expanded.is_sweep else "", job.config
            plan = plan_of(job, number, found if here else None)
            text = pinned_text(config, found) if here else saved_text(config)
            write_job(
                draft / folder, text, plan, environment_of(found, provenance) if here else None
            )
            provenance.observer.preparing("Writing jobs", number + 1, len(surveys))
            jobs.append(OpenJob(run / folder, config, found if here else None))
        if expanded.is_sweep:
            write_json(draft / records.SWEEP, {"jobs": len(jobs)})
    return run, jobs


def plan_of(job: Job, number: int, found: Surveyed | None) -> Plan:
    """Without what a worker found, it has no cases yet."""
    config, workload, sizes = job.config, job.config.workload, job.config.sizes
    plan = Plan(
        job=number,
        swept=job.swept,
        cases=found.cases if found else [],
        repeats=config.repeats,
        columns=[*workload["columns"], *(_COUNTER_COLUMNS if config.counters else ())],
        pivot=workload["pivot"],
        label=config.label,
        asked=f"{config.timer} {config.cache} {config.policy.regime}",
        axes=workload["axes"],
        counts=dict(zip(sizes.shapes, filter(None, sizes.counts), strict=False)),
        counts_by_tokens=sizes.counts_by_tokens,
        scored_against=found.scored_against if found else "",
    )
    if job.origin and (old := read_job(job.origin, ignore)).rows:
        was_on_cpu = old.rows[0].device == "cpu"
        is_same_kind = config.device == "auto" or (config.device == "cpu") == was_on_cpu
        if old.plan.asked == plan.asked and is_same_kind:
            plan.timers = old.timers
    return plan


def unfinished_jobs(paths: Sequence[Path], trusted: bool, observer: Observer) -> list[OpenJob]:
    catalog, unfinished = Catalog(), []
    for done, path in enumerate(paths, start=1):
        try:
            plan = read_plan(path)
        except Unreadable as error:
            raise BadInput(f"{error} Use reproduce to run the job anew.") from None
        stored = read_job(path, observer.say)
        if stored.missing or stored.lines_to_redo or not plan.cases:
            config = build_jobs(catalog, read_saved(path, trusted), Overrides())[0].config
            hardware = read_environment(path).get("hardware", {})
            if stored.rows and hardware.get("device") == "cpu" and hardware.get("threads"):
                # It may have begun in a slot of `parallel`, or in another shell.
                for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
                    config.env.setdefault(name, str(hardware["threads"]))
            unfinished.append(OpenJob(path, config))
        observer.preparing("Reading jobs", done, len(paths))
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


def reopen(jobs: Sequence[OpenJob], client: ForkClient, provenance: Provenance) -> list[Surveyed]:
    """Refuses before anything runs if a job would mix rows from different code or devices."""
    if known := [job.found for job in jobs if job.found]:
        return known
    surveys = survey(client, [job.config for job in jobs], provenance.observer)
    every = [read_job(job.path, ignore) for job in jobs]
    for stored, found in zip(every, surveys, strict=True):
        if stored.plan.cases:
            _refuse_changes(stored, found)
    for job, stored, found in zip(jobs, every, surveys, strict=True):
        if not stored.plan.cases:
            plan = replace(stored.plan, cases=found.cases, scored_against=found.scored_against)
            text, environment = pinned_text(job.config, found), environment_of(found, provenance)
            write_job(job.path, text, plan, environment)
        elif stored.lines_to_redo:
            take_out_lines(job.path, stored.lines_to_redo)
    return surveys


def move_job(job: OpenJob, device: str, client: ForkClient) -> OpenJob:
    """To a slot. Its saved config stays, since placement is no part of what it measures."""
    names_its_card = job.config.device.startswith("cuda:")
    config = job.config if names_its_card else replace(job.config, device=device)
    (found,), stored = survey(client, [config], Observer()), read_job(job.path, ignore)
    if stored.rows:
        _refuse_changes(stored, found)
    else:
        write_json(job.path / records.PLAN, asdict(replace(stored.plan, cases=found.cases)))
    return OpenJob(job.path, config, found)


def note_hardware(job: OpenJob) -> None:
    """A job's conditions are those of its first row, and not those that it was planned under."""
    assert job.found
    recorded, hardware = read_environment(job.path), job.found.environment["hardware"]
    if recorded.get("hardware") != hardware and not read_job(job.path, ignore).rows:
        write_json(job.path / records.ENVIRONMENT, recorded | {"hardware": hardware})


def _refuse_changes(stored: StoredJob, found: Surveyed) -> None:
    before, job = read_environment(stored.path), stored.path
    at_start, now = before.get("source", {}).get("files", {}), found.imports.hashes
    edited = [name for name in sorted(at_start) if now.get(name, at_start[name]) != at_start[name]]
    recorded = read_imports(job) or Imports()
    edited += (file.name for path, file in recorded.files.items() if file.differs_from(Path(path)))
    edited += (
        name
        for name, sha256 in recorded.builtin.items()
        if (HOME / name).is_file() and digest((HOME / name).read_bytes()) != sha256
    )
    old_device, new_device = before.get("hardware", {}), found.environment["hardware"]
    on_cpu = bool(stored.rows) and old_device.get("device") == "cpu"
    compared = (*_SAME_DEVICE, "threads") if on_cpu else _SAME_DEVICE
    if not before:
        change = f"its {records.ENVIRONMENT} can't be read"
    elif edited:
        change = f"the source has changed ({', '.join(dict.fromkeys(edited))})"
    elif any(old_device.get(name) != new_device.get(name) for name in compared):
        old, new = (
            ", ".join(f"{name} {device[name]}" for name in compared if device.get(name))
            for device in (old_device, new_device)
        )
        change = f"the device has changed from ({old}) to ({new})"
    elif on_cpu and new_device["cores"] < min(old_device.get("cores", 0), old_device["threads"]):
        change = f"it began on {old_device['cores']} cores, and would get {new_device['cores']}"
    elif stored.plan.cases != found.cases:
        change = "the workload's cases or implementations have changed"
    else:
        return
    raise BadInput(f"Can't resume {job}: {change}. Undo that, or use reproduce.")


def write_summaries(run: Path) -> None:
    """The run's own, its sweep's if it is one job of one, and any that a kill left out."""

    def is_stale(job: Path) -> bool:
        summary, results = job / records.SUMMARY, job / records.RESULTS
        return not summary.exists() or (
            results.exists() and summary.stat().st_mtime_ns < results.stat().st_mtime_ns
        )

    sweep = [folder for folder in [run.absolute().parent] if (folder / records.SWEEP).exists()]
    for folder in [run, *sweep, *filter(is_stale, find_jobs(run, ignore))]:
        write_summary(folder)


def write_summary(folder: Path) -> None:
    from runner.report.export import delimited
    from runner.report.frames import frame_of
    from runner.report.results import load_results

    results = load_results([folder], ignore)
    write_atomically(folder / records.SUMMARY, delimited(frame_of(results)))
