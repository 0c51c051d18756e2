"""Points a saved job at the source that was saved with it, or back at today's."""

from __future__ import annotations

from collections.abc import Callable

from runner.config.schema import Config
from runner.config.sweeps import Job
from runner.config.trust import code_keys, is_own
from runner.secrets import map_texts
from runner.store import records, snapshot
from runner.store.snapshot import SNAPSHOT_VARIABLE
from runner.workload import BadInput


def use_snapshot(job: Job, trusted: bool) -> None:
    assert job.origin
    recorded = snapshot.read_imports(job.origin)
    if recorded and recorded.files and not (trusted or is_own(job.origin / records.IMPORTS)):
        raise BadInput(f"--snapshot runs the code in {job.origin}. Add --trust if you trust it.")
    leave_snapshot(job, trusted)
    folder, imports = snapshot.restore(job.origin)

    def saved(reference: str) -> str:
        path = reference.rpartition(":")[0] or reference
        is_saved = any(file == path or file.startswith(f"{path}/") for file in imports.files)
        return f"{folder}{reference}" if is_saved else reference

    _move_code(job.config, saved)
    job.config.env[SNAPSHOT_VARIABLE] = str(folder)


def leave_snapshot(job: Job, trusted: bool) -> None:
    """For a run that was itself made with --snapshot."""
    if job.config.env.pop(SNAPSHOT_VARIABLE, ""):
        _move_code(job.config, snapshot.original_path)


def _move_code(config: Config, move: Callable[[str], str]) -> None:
    for key in ("_target_", *code_keys(config)):
        config.workload[key] = map_texts(move, config.workload[key])
