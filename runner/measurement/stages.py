"""Times the parts of a call that a workload marks with `stage`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import torch

from runner.measurement.device import synchronize
from runner.workload import stage_recorder


class Stages:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds: dict[str, list[float]] = {}

    def activate(self) -> None:
        stage_recorder.set(self.record)

    @contextmanager
    def record(self, name: str) -> Iterator[None]:
        synchronize(self.device)
        start = perf_counter()
        yield
        synchronize(self.device)
        self.seconds.setdefault(name, []).append(perf_counter() - start)

    def take(self) -> dict[str, list[float]]:
        """What was recorded since the last `take`."""
        taken, self.seconds = self.seconds, {}
        return taken
