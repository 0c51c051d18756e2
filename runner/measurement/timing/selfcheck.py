"""Times work of known length with each timer."""

from __future__ import annotations

from functools import partial
from time import perf_counter

import torch

from runner.config.schema import TIMERS
from runner.measurement.device.identity import is_nvidia
from runner.measurement.device.spin import KNOWN_LENGTH, spin
from runner.measurement.timing.subject import Method
from runner.measurement.timing.timers import TimerUnavailable, timer_class
from runner.measurement.timing.unchecked import measure_functions
from runner.policies import Fixed

LENGTHS_S = (0.0, 2e-6, 10e-6, 100e-6, 1e-3)


def _spin_on_host(seconds: float) -> None:
    end = perf_counter() + seconds
    while perf_counter() < end:
        pass


def check_timers(device: torch.device) -> dict[str, list[tuple[float, float]] | str]:
    """For each timer, its reading of each length or why it doesn't work."""
    on_gpu = device.type == "cuda"
    spin_for = partial(spin, KNOWN_LENGTH, device=device) if is_nvidia(device) else _spin_on_host
    spins = [partial(spin_for, length) for length in LENGTHS_S]

    def check(timer: str) -> list[tuple[float, float]] | str:
        if timer_class(timer).needs_gpu and not on_gpu:
            return "needs a GPU"
        try:
            found = measure_functions(spins, device, Method(timer, "warm", Fixed(30, 5)))
        except TimerUnavailable as error:
            return str(error)
        return [(true, read.median_s) for true, read in zip(LENGTHS_S, found, strict=True)]

    return {timer: check(timer) for timer in TIMERS[1:]}
