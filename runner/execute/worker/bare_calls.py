"""Unmeasured calls in processes of their own: to fill compilers' caches, and for a profiler."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from runner.config.schema import Config
from runner.execute import lock
from runner.execute.messages import CallsTask, decode
from runner.execute.worker.loading import LoadedWorkload, load_workload
from runner.measurement.device.identity import gpu_uuid, synchronize
from runner.measurement.inputs.calls import Binder, BoundCall, Effects
from runner.measurement.inputs.modules import state_of
from runner.measurement.inputs.sets import InputSets
from runner.store.records import RowKey

_MOST_PROCESSES = 8


def compile_ahead(task: CallsTask, done: Callable[[], None]) -> None:
    """Call each row once, on several cores. A failure will show again when the row is measured."""
    count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, len(task.rows))
    children = []
    for share in (task.rows[start::count] for start in range(count)):
        if pid := os.fork():  # Before the GPU is touched, as a CUDA context doesn't survive it.
            children.append(pid)
            continue
        try:
            torch.set_num_threads(1)
            loaded = entered(task.config)
            for index, key in share:
                with suppress(Exception):
                    _with_call(loaded, index, key, BoundCall.once)
                done()
        finally:
            os._exit(0)
    for pid in children:
        os.waitpid(pid, 0)


def entered(config: Config) -> LoadedWorkload:
    """On its device, whose lock the supervisor holds."""
    loaded = load_workload(config)
    if (device := loaded.workload.device).type == "cuda":
        torch.cuda.set_device(device)
        lock.held.add(gpu_uuid(device))
    return loaded


def _with_call(
    loaded: LoadedWorkload, index: int, key: RowKey, use: Callable[[BoundCall], Any]
) -> None:
    problem = loaded.problems[index]
    with loaded.scope(key)():
        impl = loaded.make(key)
        try:
            impl.load()
            sets = InputSets(loaded.workload, problem)
            effects = Effects(problem.mode, tuple(sets.first.case.mutates))
            if problem.mode != "forward":
                effects = replace(effects, state=state_of(sets.first.case.reference, True))
            use(Binder(partial(impl.bind, problem), effects, sets.device)(sets.first))
            synchronize(loaded.workload.device)
        finally:
            impl.close()


def _profiled(call: BoundCall) -> None:
    call.once()  # Compiling and tuning are no part of a call.
    call.reset()
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        call.run()
        torch.cuda.synchronize()


def main() -> None:
    """What Nsight Compute runs."""
    task = decode(Path(sys.argv[1]).read_bytes(), CallsTask)
    ((index, key),) = task.rows
    _with_call(entered(task.config), index, key, _profiled)
