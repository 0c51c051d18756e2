"""What a caller asks for, and the jobs that it comes to."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner.config.catalog import Catalog
from runner.config.config_files import ConfigFile, read_config_file
from runner.config.errors import unknown
from runner.config.overrides import NeedsMultirun, is_hydra_override, parse_overrides
from runner.config.sweeps import Job, asks_for_multirun, build_jobs
from runner.config.trust import is_own
from runner.observer import Observer
from runner.runs.parser import COMMANDS
from runner.store import records
from runner.store.read import Unreadable, find_jobs, read_plan
from runner.workload import BadInput

_SETS_MULTIRUN = re.compile(r'\+*hydra\.mode="?MULTIRUN"?')


@dataclass(frozen=True)
class Request:
    overrides: Sequence[str] = ()
    #: A config file or a saved run.
    source: Path | None = None
    multirun: bool = False
    trust: bool = False
    config_dir: Path | None = None

    @classmethod
    def of(cls, words: argparse.Namespace) -> Request:
        source = words.source
        if not source and words.config_name:
            source = (words.config_dir or Path()) / words.config_name
            source = source if source.suffix in (".yaml", ".yml") else Path(f"{source}.yaml")
        return cls(words.overrides, source, words.multirun, words.trust, words.config_dir)


@dataclass
class Expanded:
    jobs: list[Job]
    is_sweep: bool
    catalog: Catalog


def expand(request: Request, observer: Observer, trust_own: bool = False) -> Expanded:
    """With `trust_own`, a saved config that this user wrote needs no `trust`."""
    for text in request.overrides:
        if "=" not in text and not text.startswith("~"):
            if text.endswith((".yaml", ".yml")) or Path(text).is_dir():
                raise BadInput(f"To run {text}, put --from before it.")
            raise BadInput(f"{unknown('command', text, COMMANDS)} Overrides are KEY=VALUE.")
    source = request.source
    origins: list[Path | None] = [None]
    if source is None:
        files = [ConfigFile()]
    elif source.is_dir():
        jobs = saved_jobs(source, observer)
        files = [read_saved(job, request.trust, trust_own) for job in jobs]
        origins = list(jobs)
    else:
        files = [read_config_file(source, request.trust)]

    hydra_overrides = [*files[0].hydra_overrides, *filter(is_hydra_override, request.overrides)]
    multirun = request.multirun or any(map(_SETS_MULTIRUN.fullmatch, hydra_overrides))
    catalog = catalog_for(request, hydra_overrides, observer)
    texts = [text for text in request.overrides if not is_hydra_override(text)]
    try:
        overrides = parse_overrides(texts, multirun, catalog)
    except NeedsMultirun:
        overrides = parse_overrides(texts, multirun := True, catalog)
        if not asks_for_multirun(catalog, files[0], overrides):
            raise

    expanded = Expanded([], multirun, catalog)
    rebuilt = set()

    def checked(done: int, total: int) -> None:
        observer.preparing("Checking configs", len(expanded.jobs) + done, total * len(files))

    for shared, origin in zip(files, origins, strict=True):
        was_swept = _swept_in(origin, observer)
        swept = {key: value for key, value in was_swept.items() if key not in overrides.keys}
        if swept != was_swept and repr(swept) in rebuilt:
            continue  # It differed from an earlier job only in a key that is now overridden.
        rebuilt.add(repr(swept))
        for job in build_jobs(catalog, shared, overrides, multirun, checked):
            expanded.jobs.append(replace(job, swept=swept | job.swept, origin=origin))
    for note in dict.fromkeys(note for job in expanded.jobs for note in job.notes):
        observer.say(f"Note: {note}")
    was_sweep = source is not None and (source / records.SWEEP).exists()
    expanded.is_sweep |= was_sweep or len(expanded.jobs) > 1 or bool(files[0].axes)
    return expanded


def catalog_for(request: Request, hydra_overrides: list[str], observer: Observer) -> Catalog:
    for text in hydra_overrides:
        key = text.lstrip("+~").partition("=")[0]
        if re.match(r"hydra\.(run|sweep)\.", key):
            raise BadInput(f"{key} can't be set. Choose the root folder with out=FOLDER.")
        if re.match(r"hydra[./]sweeper", key):
            raise BadInput(f"{key} can't be set. Sweep with KEY=A,B -m, or 'sweep:' in a file.")
        if not re.match(r"hydra[./](launcher|searchpath|mode)", key):
            observer.say(
                f"Note: {key} has no effect. Of Hydra's settings, only the launcher's apply."
            )
    return Catalog(request.config_dir, hydra_overrides)


def saved_jobs(run: Path, observer: Observer) -> list[Path]:
    jobs = list(find_jobs(run, observer.say))
    if not jobs:
        raise BadInput(f"There is no run in {run}. Give a run directory or a config file.")
    if jobs != [run] and not (run / records.SWEEP).exists():
        raise BadInput(f"{run} is not one run. Choose one inside it, such as {jobs[-1]}.")
    return jobs


def read_saved(job: Path, trusted: bool, trust_own: bool = True) -> ConfigFile:
    file = job / records.CONFIG
    if file.exists() and not file.is_file():
        raise BadInput(f"{file} is not a plain file.")
    return read_config_file(file, trusted or (trust_own and is_own(file)))


def _swept_in(job: Path | None, observer: Observer) -> dict[str, object]:
    try:
        return read_plan(job).swept if job else {}
    except Unreadable as error:
        observer.say(str(error))
        return {}
