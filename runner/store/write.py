"""Writes run directories so that a kill or a full disk at any moment loses no finished row."""

from __future__ import annotations

import fcntl
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from runner.files import scratch_folder, write_atomically
from runner.store import records
from runner.store.log import append_log
from runner.store.migrate import FORMAT
from runner.store.records import Plan, Row
from runner.workload import BadInput


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "_", text).strip("._")[:80] or "_"


def check_writable(out: Path) -> None:
    existing = next(folder for folder in (out, *out.absolute().parents) if os.path.lexists(folder))
    if not existing.is_dir():
        raise _unwritable(out, f"{existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise _unwritable(out, "Permission denied")


def _unwritable(out: Path, cause: str | None) -> BadInput:
    return BadInput(f"Can't write to {out}: {cause}. Choose another folder with out=FOLDER.")


def refuse_links(folder: Path) -> None:
    """Before writing to a run that exists, where a link would send the write elsewhere."""
    for entry in os.scandir(folder):
        if entry.is_symlink() or not (entry.is_file() or entry.is_dir()):
            raise BadInput(
                f"{entry.path} is a link or a device, and a run is written only in its own "
                "folder. Put a copy of the file in its place, or use reproduce."
            )


def run_name(label: str) -> str:
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{safe_name(label)}_{secrets.token_hex(3)}"


@contextmanager
def new_run_directory(run: Path) -> Iterator[Path]:
    """Yield a draft to fill. It becomes `run` whole, so there is never a half-made run."""
    try:
        run.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(run.parent, ".runner-draft-") as scratch:
            (draft := scratch / run.name).mkdir()
            yield draft
            draft.rename(run)
    except OSError as error:
        raise _unwritable(run.parent, error.strerror) from None


def write_json(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **record}, indent=1) + "\n")


def write_job(job: Path, config_text: str, plan: Plan, environment: dict[str, Any] | None) -> None:
    (job / records.ARTIFACTS).mkdir(parents=True, exist_ok=True)
    (job / records.RESULTS).touch()
    (job / records.LOG).touch()
    write_atomically(job / records.CONFIG, config_text)
    if environment is not None:
        write_json(job / records.ENVIRONMENT, environment)
    write_json(job / records.PLAN, asdict(plan))


def take_out_lines(job: Path, numbers: Collection[int]) -> None:
    """Move them from results.jsonl to the log, so that their rows count as missing."""
    with appending_rows(job):
        lines = dict(enumerate((job / records.RESULTS).read_bytes().splitlines(), start=1))
        for number in sorted(lines.keys() & numbers):
            append_log(job, f"Took out a line: {lines.pop(number).decode(errors='replace')}")
        write_atomically(job / records.RESULTS, b"".join(line + b"\n" for line in lines.values()))


@contextmanager
def appending_rows(job: Path) -> Iterator[Callable[[Sequence[Row]], None]]:
    """Open a job's results.jsonl, which one process at a time may do."""

    def append(rows: Sequence[Row]) -> None:
        lines = "".join(json.dumps({"format": FORMAT, **vars(row)}) + "\n" for row in rows)
        remaining, length = lines.encode(), file.seek(0, os.SEEK_END)
        try:
            while remaining:
                remaining = remaining[file.write(remaining) :]
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(length)
            raise

    with (job / records.RESULTS).open("a+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{job} is being run by another process. Wait for it.") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        file.seek(0)
        whole, newline, torn = file.readall().rpartition(b"\n")
        if torn:
            append_log(job, f"Removed a torn line: {torn.decode(errors='replace')}")
            file.truncate(len(whole + newline))
        yield append
