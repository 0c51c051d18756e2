"""Reads run directories, naming what is damaged and keeping the rest."""

from __future__ import annotations

import json
import math
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from runner.store import records
from runner.store.migrate import FORMAT, JobMigration
from runner.store.records import Plan, Row, RowKey
from runner.store.tuning import second_round
from runner.workload import BadInput

Warn = Callable[[str], None]

MAX_JSON_BYTES = 64 * 2**20
MAX_RESULTS_BYTES = 1024 * 2**20
_JOB_FILES = {records.RESULTS, records.PLAN, records.ENVIRONMENT}
#: What reading a record of the wrong form raises.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def ignore(warning: str) -> None:
    """For a read whose warnings are given elsewhere."""


class Unreadable(Exception):
    """A stored file is damaged, or from a newer release."""


class TooNew(Unreadable):
    pass


@dataclass
class StoredJob:
    path: Path
    plan: Plan
    rows: list[Row]
    #: The numbers of the lines in results.jsonl that `resume` takes out: those that are damaged,
    #: and those whose worker was killed from outside.
    lines_to_redo: frozenset[int] = frozenset()

    @property
    def run(self) -> Path:
        """The directory that one invocation made: the job's own, or its sweep's."""
        path = Path(os.path.abspath(self.path))
        return path.parent if (path.parent / records.SWEEP).exists() else path

    @property
    def timers(self) -> list[tuple[RowKey, str]]:
        """The timer that each row's further repeats must keep."""
        timed = {row.key.first: row.timer for row in reversed(self.rows) if row.timer}
        return list((dict(self.plan.timers) | timed).items())

    @property
    def missing(self) -> set[RowKey]:
        planned = {*self.plan.row_keys(), *second_round(self.plan, self.rows)}
        return planned - {row.key for row in self.rows}


def read_limited(path: Path, most_bytes: int) -> bytes:
    """Every file of a run is read through here, as a link may lead to a device or a pipe."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable(f"{path} is not a plain file.")
        if status.st_size > most_bytes:
            raise Unreadable(f"{path} is over the limit of {most_bytes / 2**20:,.0f} MiB.")
        with path.open("rb") as file:
            return file.read(status.st_size)
    except OSError as error:
        raise Unreadable(f"Can't read {path}: {error.strerror}.") from None


def find_jobs(path: Path, warn: Warn) -> Iterator[Path]:
    """Every job directory at or below `path`, in order."""
    if path.is_file() and path.name in (*_JOB_FILES, records.SUMMARY, records.CONFIG):
        path = path.parent
    if not path.is_dir():
        raise BadInput(f"{path} is not a folder. Give a run directory, or a folder of them.")
    for root, folders, files in os.walk(path, onerror=lambda error: warn(f"Skipped {error}")):
        if _JOB_FILES.intersection(files):
            folders.clear()
            yield Path(root)
            continue
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(visible, key=lambda name: name.zfill(9) if name.isdigit() else name)
        if records.SWEEP in files:
            _warn_of_lost_jobs(Path(root), warn)


def _warn_of_lost_jobs(sweep: Path, warn: Warn) -> None:
    try:
        count = min(int(read_json(sweep / records.SWEEP)["jobs"]), 100_000)
    except (Unreadable, KeyError, TypeError, ValueError, OverflowError) as error:
        warn(f"{sweep / records.SWEEP} is damaged: {error}")
        return
    jobs = (sweep / str(number) for number in range(count))
    lost = [job for job in jobs if not any((job / name).exists() for name in _JOB_FILES)]
    for job in lost[:20]:
        warn(f"{job} is missing from its sweep.")
    if lost[20:]:
        warn(f"So are {len(lost) - 20:,} more jobs.")


def read_job(path: Path, warn: Warn) -> StoredJob:
    migration = _migration(path)
    try:
        plan = _read_plan(path, migration)
    except Unreadable as error:
        warn(str(error))
        plan = Plan(job=int(path.name) if path.name.isdecimal() else 0)
    lines = dict(_read_rows(path / records.RESULTS, migration, warn))
    rows = [row for row in lines.values() if row]
    to_redo = frozenset(number for number, row in lines.items() if not row or row.killed)
    return StoredJob(path, *migration.job(plan, rows), to_redo)


def read_plan(job: Path) -> Plan:
    return _read_plan(job, _migration(job))


def read_config_text(job: Path) -> str:
    """For showing. Empty if it can't be read."""
    return _migration(job).config_text()


def _migration(job: Path) -> JobMigration:
    @cache
    def read_config() -> str:
        file = job / records.CONFIG
        try:
            return "" if file.is_symlink() else read_limited(file, 2**20).decode(errors="replace")
        except Unreadable:
            return ""

    return JobMigration(read_config)


def _read_plan(job: Path, migration: JobMigration) -> Plan:
    try:
        return msgspec.convert(migration.plan(read_json(job / records.PLAN)), Plan)
    except _DAMAGE as error:
        raise Unreadable(f"{job / records.PLAN} is damaged: {error}.") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        return _versioned(json.loads(read_limited(path, MAX_JSON_BYTES)), str(path))
    except (ValueError, RecursionError):
        raise Unreadable(f"{path} is damaged: it is not valid JSON.") from None


def read_environment(job: Path) -> dict[str, Any]:
    """Empty for a job that hasn't started, or whose file is damaged."""
    try:
        return read_json(job / records.ENVIRONMENT)
    except Unreadable:
        return {}


def _read_rows(path: Path, migration: JobMigration, warn: Warn) -> Iterator[tuple[int, Row | None]]:
    """By the line's number. A damaged line has no row, and one of a newer format is left out."""
    try:
        lines = read_limited(path, MAX_RESULTS_BYTES).splitlines()
    except Unreadable as error:
        warn(str(error))
        return
    seen = set()
    for number, line in enumerate(lines, start=1):
        try:
            record = _versioned(json.loads(line), f"{path}:{number}")
            row = msgspec.convert(migration.row(record), Row)
            if not all(0 < sample < math.inf for sample in row.samples_s):
                raise ValueError
            if row.key in seen:
                raise Unreadable(f"{path}:{number} repeats an earlier row, and was left out.")
            seen.add(row.key)
            yield number, row
        except TooNew as error:
            warn(str(error))
        except (Unreadable, *_DAMAGE) as error:
            torn = f"{path}:{number} is torn or damaged, and was left out."
            warn(str(error) if isinstance(error, Unreadable) else torn)
            yield number, None


def _versioned(record: Any, where: str) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise Unreadable(f"{where} is damaged: it has no format version.")
    if record["format"] > FORMAT:
        raise TooNew(
            f"{where} has the newer format {record['format']}, and this release reads {FORMAT}. "
            "Upgrade runner."
        )
    return record
