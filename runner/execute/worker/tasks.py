"""What a forked worker does: survey jobs, check the timers, or measure a job's missing rows."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from runner.config.errors import first_line
from runner.execute import lock, messages
from runner.execute.position import Position
from runner.execute.provenance.imported import WATCH
from runner.execute.supervisor.fork_client import python_running
from runner.execute.worker import bare_calls, private
from runner.execute.worker.faults import WorkerSpoiled
from runner.execute.worker.job import JobRun
from runner.execute.worker.loading import load_workload
from runner.execute.worker.rows import enter_findings
from runner.files import scratch_folder
from runner.flags import Flag
from runner.measurement.device import counters, cupti, memory
from runner.measurement.device.identity import device_name, gpu_uuid, resolve_device
from runner.measurement.timing.selfcheck import check_timers
from runner.store.records import Row, Status
from runner.store.snapshot import Imports, read_imports
from runner.workload import BadInput, Skip, progress_listener

Send = Callable[[messages.Reply], None]

#: A quick case says nothing of its progress.
_PROGRESS_S = 1.0


def work(task: messages.Task, send: Send) -> None:
    def fail(status: Status, reason: str) -> None:
        send(messages.Failed(status, private.hidden(reason)))

    try:
        if isinstance(task, messages.SurveyTask):
            for config in task.configs:
                send(load_workload(config).survey())
        elif isinstance(task, messages.SelfcheckTask):
            _check_timers(task, send)
        elif isinstance(task, messages.CallsTask):
            bare_calls.compile_ahead(task, lambda: send(messages.Said("compiled")))
        else:
            _measure(task, send)
    except (BadInput, Skip) as error:
        fail(Status.ERROR, str(error))
    except WorkerSpoiled as error:
        fail(error.status, str(error))
    except (Exception, SystemExit) as error:
        private.log_traceback(error)
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {first_line(error)} ({place.filename}:{place.lineno})"
        fail(Status.ERROR, cause)


def _check_timers(task: messages.SelfcheckTask, send: Send) -> None:
    device = resolve_device(task.device)
    with lock.gpu_lock(gpu_uuid(device), lambda text: send(messages.Said(text))):
        if device.type == "cuda":  # Not while waiting, when it would count as sharing.
            torch.cuda.set_device(device)
        send(messages.TimersChecked(device_name(device), check_timers(device)))


def _measure(task: messages.MeasureTask, send: Send) -> None:
    loaded, job = bare_calls.entered(task.config), Path(task.job)
    if loaded.cases != task.cases:
        raise BadInput("The workload's cases are no longer the ones that the job planned.")
    recorded, position = read_imports(job) or Imports(), Position(task.position_file)
    WATCH.look()  # Now, as an edit during the case is not in the code that was loaded.
    memory.limit(loaded.workload.device)
    last_word_s = rows_done = 0.0

    def started(index: int) -> None:
        nonlocal last_word_s, rows_done
        last_word_s, rows_done = time.monotonic(), 0.0
        send(messages.CaseStarted(index))
        print(f"--- {loaded.cases[index].title}")

    def advanced(rows: float) -> None:
        nonlocal last_word_s, rows_done
        rows_done = rows
        if time.monotonic() - last_word_s > _PROGRESS_S:
            last_word_s = time.monotonic()
            send(messages.Advanced(rows))

    progress_listener.set(lambda doing: send(messages.Advanced(rows_done, doing)))
    run = JobRun(loaded, job, position, set(task.failed), dict(task.timers), task.fragile, advanced)
    try:
        for index, rows in run.rows(task.missing, started):
            imports = WATCH.look()
            edited = recorded.changed_in(imports)
            for row in rows:
                if edited:
                    cause = f"{edited} changed after the run began"
                    row.flags.append(Flag.SOURCE_CHANGED.because(cause))
                is_final = row.remeasured or not loaded.cases[index].is_tuned
                if task.config.counters and row.status.has_time and is_final:
                    started(index)  # Each row has the whole of `timeout` for this.
                    config = replace(task.config, secrets={})  # They are in its environment.
                    _add_counters(messages.CallsTask(config, [(index, row.key)]), job, row)
            send(messages.CaseFinished(rows, imports))
            # Rows that run apart share set-up that takes minutes, and keep the GPU busy anyway.
            if task.config.timer == "wall" and loaded.workload.together and cupti.has_run():
                send(messages.Retired())
                return run.close(list(run.loads))
    except WorkerSpoiled as spoiled:
        position.move_to(position.case, spoiled.row, spoiled.on_made_up_values)
        raise


def _add_counters(task: messages.CallsTask, job: Path, row: Row) -> None:
    try:
        if row.device == "cpu":
            raise counters.NoCounters("Nsight Compute profiles GPUs, and this is a CPU")
        with scratch_folder() as folder:
            (file := folder / "task.json").write_bytes(messages.encode(task))
            command = [*python_running(bare_calls.__name__, sys.path), str(file)]
            enter_findings(job, row, counters.profile(command, folder, 0.8 * task.config.timeout))
    except counters.NoCounters as error:
        cause = private.hidden(str(error))
        row.flags.append(Flag.NO_COUNTERS.because(cause))
