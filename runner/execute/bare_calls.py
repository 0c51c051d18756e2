"""Unmeasured calls in processes of their own: to fill compilers' caches, and for a profiler."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from runner.config.schema import Config
from runner.execute import lock
from runner.execute.loading import LoadedWorkload, load_workload
from runner.execute.messages import CallsTask, decode
from runner.measurement.calls import BoundCall
from runner.measurement.device import gpu_uuid, synchronize
from runner.measurement.inputs import InputSets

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
            loaded = _entered(task.config)
            for index, name in share:
                with suppress(Exception):
                    _with_call(loaded, index, name, BoundCall.once)
                done()
        finally:
            os._exit(0)
    for pid in children:
        os.waitpid(pid, 0)


def _entered(config: Config) -> LoadedWorkload:
    loaded = load_workload(config)
    if (device := loaded.workload.device).type == "cuda":
        torch.cuda.set_device(device)
        lock.held.add(gpu_uuid(device))
    return loaded


def _with_call(
    loaded: LoadedWorkload, index: int, name: str, use: Callable[[BoundCall], Any]
) -> None:
    problem = loaded.problems[index]
    with loaded.scope(name)():
        impl = loaded.make(name)
        try:
            impl.load()
            inputs = InputSets(loaded.workload, problem, lambda: None).latest
            constant = inputs.constant.copy()
            use(BoundCall(lambda case: impl.bind(problem, case), inputs, constant, problem.mode))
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
    ((index, name),) = task.rows
    _with_call(_entered(task.config), index, name, _profiled)
