"""From the command line's arguments to the jobs that it asks for."""

from __future__ import annotations

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

from runner.cli.arguments import COMMANDS
from runner.cli.terminal import say
from runner.config.catalog import Catalog
from runner.config.errors import unknown
from runner.config.jobs import Job, build_jobs
from runner.config.overrides import is_hydra_override, parse_overrides
from runner.config.shared import SharedFile, read_shared_file
from runner.config.trust import is_own
from runner.store import records
from runner.store.read import Unreadable, find_jobs, read_plan
from runner.workload import BadInput


@dataclass
class Request:
    jobs: list[Job]
    is_sweep: bool
    catalog: Catalog
    #: For each job, the saved job that it came from, if any.
    origins: list[Path | None]


def read_request(arguments: argparse.Namespace) -> Request:
    for text in arguments.overrides:
        if "=" not in text and not text.startswith("~"):
            if text.endswith((".yaml", ".yml")) or Path(text).is_dir():
                raise BadInput(f"To run {text}, put --from before it.")
            raise BadInput(f"{unknown('command', text, COMMANDS)} Overrides are KEY=VALUE.")
    source = arguments.source or _named_config(arguments)
    origins: list[Path | None] = [None]
    if source is None:
        files = [SharedFile()]
    elif source.is_dir():
        jobs = saved_jobs(source)
        own_is_trusted = arguments.command != "run"
        files = [read_saved(job, arguments.trust, own_is_trusted) for job in jobs]
        origins = list(jobs)
    else:
        files = [read_shared_file(source, arguments.trust)]

    hydra_overrides = [*files[0].hydra_overrides, *filter(is_hydra_override, arguments.overrides)]
    multirun = arguments.multirun or "hydra.mode=MULTIRUN" in hydra_overrides
    catalog = catalog_for(arguments, hydra_overrides)
    texts = [text for text in arguments.overrides if not is_hydra_override(text)]
    overrides = parse_overrides(texts, multirun, catalog)

    request = Request([], multirun, catalog, [])
    rebuilt = set()
    for shared, origin in zip(files, origins, strict=True):
        was_swept = _swept_in(origin)
        swept = {key: value for key, value in was_swept.items() if key not in overrides.keys}
        if swept != was_swept and repr(swept) in rebuilt:
            continue  # It differed from an earlier job only in a key that is now overridden.
        rebuilt.add(repr(swept))
        for job in build_jobs(catalog, shared, overrides):
            job.swept = swept | job.swept
            request.jobs.append(job)
            request.origins.append(origin)
    for note in dict.fromkeys(note for job in request.jobs for note in job.notes):
        say(f"Note: {note}")
    was_sweep = source is not None and (source / records.SWEEP).exists()
    request.is_sweep |= was_sweep or len(request.jobs) > 1 or bool(files[0].axes)
    return request


def catalog_for(arguments: argparse.Namespace, hydra_overrides: list[str]) -> Catalog:
    for text in hydra_overrides:
        key = text.lstrip("+~").partition("=")[0]
        if re.match(r"hydra\.(run|sweep)\.", key):
            raise BadInput(f"{key} can't be set. Choose the root folder with out=FOLDER.")
        if re.match(r"hydra[./]sweeper", key):
            raise BadInput(f"{key} can't be set. Sweep with KEY=A,B -m, or 'sweep:' in a file.")
        if not re.match(r"hydra[./](launcher|searchpath|mode)", key):
            say(f"Note: {key} has no effect. Of Hydra's settings, only the launcher's apply.")
    return Catalog(arguments.config_dir, hydra_overrides)


def saved_jobs(run: Path) -> list[Path]:
    jobs = list(find_jobs(run, say))
    if not jobs:
        raise BadInput(f"There is no run in {run}. Give a run directory or a config file.")
    if jobs != [run] and not (run / records.SWEEP).exists():
        raise BadInput(f"{run} is not one run. Choose one inside it, such as {jobs[-1]}.")
    return jobs


def read_saved(job: Path, trusted: bool, own_is_trusted: bool = True) -> SharedFile:
    file = job / records.CONFIG
    return read_shared_file(file, trusted or (own_is_trusted and is_own(file)))


def _swept_in(job: Path | None) -> dict[str, object]:
    try:
        return read_plan(job).swept if job else {}
    except Unreadable as error:
        say(str(error))
        return {}


def _named_config(arguments: argparse.Namespace) -> Path | None:
    if not (name := getattr(arguments, "config_name", None)):
        return None
    file: Path = (arguments.config_dir or Path()) / name
    return file if file.suffix in (".yaml", ".yml") else file.with_name(f"{file.name}.yaml")
