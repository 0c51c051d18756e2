"""A call under measurement, and what plain runs of it show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import torch

from runner.measurement.device import synchronize


class Observation(NamedTuple):
    #: Until the call returned.
    host_s: float
    #: Until the whole device was idle.
    wall_s: float
    #: How long the device kept working after the current stream was done.
    stray_s: float


@dataclass(eq=False)
class Subject:
    run: Callable[[], Any]
    device: torch.device
    #: Called, untimed, before each turn, so that a failure is blamed on the right rival.
    take_turn: Callable[[], None] = lambda: None
    observations: list[Observation] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    #: Each sample less its launch jitter, where the timer sees the gaps.
    dejittered: list[float] = field(default_factory=list)
    warmup_s: float = 0.0
    #: The time that sampling has cost so far, flushes and rests included.
    spent_s: float = 0.0
    stop: str = ""
    flags: list[str] = field(default_factory=list)
    #: Launches per call by name, where the timer saw them.
    kernels: dict[str, int] = field(default_factory=dict)

    def observe(self) -> Any:
        """Run once, synchronized, and return the output."""
        self.take_turn()
        stream = torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None
        synchronize(self.device)
        start = perf_counter()
        output = self.run()
        returned = perf_counter()
        if stream is not None:
            stream.synchronize()
        stream_done = perf_counter()
        synchronize(self.device)
        end = perf_counter()
        self.observations.append(Observation(returned - start, end - start, end - stream_done))
        return output

    def unsampled(self) -> Subject:
        return replace(self, samples=[], dejittered=[], spent_s=0.0, stop="")

    @property
    def typical(self) -> Observation:
        """Medians of the latest runs. The first counts only while it is the only one."""
        recent = self.observations[1:][-15:] or self.observations
        return Observation(*(median(values) for values in zip(*recent, strict=True)))
