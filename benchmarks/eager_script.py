"""A plain script's eager passes, timed in turns with the runner's samples.

The host sets an eager pass's time, and its speed wanders from one second to the next. Only times
from the same seconds can be compared, so the script waits in processes of its own for its turns.
"""

from __future__ import annotations

import multiprocessing
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import torch

from benchmarks.plain_model import Pass, build, call_ms, prepare
from runner import Case, Problem
from runner.measurement.timing.subject import Reading, Turn
from runner.measurement.timing.timers.wall import WallTimer
from workloads.model import Model

CASES = "prefill", "decode"
#: Two processes with the same code differ by a few percent. Each holds 15 GiB of weights.
_PROCESSES = 2
_SAMPLES_PER_TURN = 5


class BesideScript(Model):
    """`workload=model`, which waits for the script after every few samples."""

    def __init__(self, script: str, **options: Any) -> None:
        super().__init__(**options)
        self.case_name, own_sample, samples = "", WallTimer.sample, count()

        def sample(timer: WallTimer, turn: Turn) -> Reading:
            if next(samples) % _SAMPLES_PER_TURN == 0:
                _ask(script, self.case_name)
            return own_sample(timer, turn)

        WallTimer.sample = sample  # type: ignore[method-assign, assignment]

    def case(self, problem: Problem) -> Case:
        self.case_name = problem.name
        return super().case(problem)


@contextmanager
def waiting_script(layout: dict[str, Any]) -> Iterator[str]:
    """Gives the folder of its processes' sockets, once they are ready."""
    context, processes = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as folder:
        try:
            pipes = [context.Pipe() for _ in range(_PROCESSES)]
            for index, (_, ready) in enumerate(pipes):
                process = context.Process(target=_serve, args=(layout, f"{folder}/{index}", ready))
                process.start()
                processes.append(process)
                ready.close()
            for pipe, _ in pipes:
                pipe.recv()
            yield folder
        finally:
            for process in processes:
                process.kill()
                process.join()


def keys_beside(script: str) -> list[str]:
    """For a run of `workload=model`. Its usual 20 samples couldn't show a gap of a few percent."""
    workload = [f"workload._target_={__name__}.BesideScript", f"+workload.script={script}"]
    return [*workload, "iterations=fixed", "iterations.count=50"]


def series_ms(script: str) -> list[dict[str, list[float]]]:
    """Of each process, by case."""
    return _ask(script, None)


def _ask(script: str, case: str | None) -> list[Any]:
    answers = []
    for socket in sorted(Path(script).iterdir()):
        with Client(str(socket)) as process:
            process.send(case)
            answers.append(process.recv())
    return answers


@torch.no_grad()
def _serve(layout: dict[str, Any], socket: str, ready: Connection) -> None:
    model = build(layout, "bf16")
    calls = {case: prepare(model, Pass("bf16", case, "eager")) for case in CASES}
    times: dict[str, list[float]] = {case: [] for case in CASES}
    with Listener(socket) as listener:
        ready.send(None)
        while True:
            with listener.accept() as asker:
                if case := asker.recv():
                    # The first call after a wait is slower than those of a loop.
                    times[case] += [call_ms(*calls[case]) for _ in range(3)][1:]
                asker.send(None if case else times)
