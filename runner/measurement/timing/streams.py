"""Finds work on other streams that the current one doesn't wait for."""

from __future__ import annotations

from time import perf_counter

import torch

from runner.measurement.device.identity import synchronize
from runner.measurement.timing.subject import Subject

_STRAY_WORK_S = 30e-6
_TRIES = 3


def stray_s(subject: Subject) -> float:
    """How long the device works on after the current stream is done. Zero if it doesn't.

    Synchronizing an idle device takes 15 µs, but 30 to 60 on a host that has just waited for
    20 ms. That only ever adds time, so real work must show in every one of several tries.
    """
    least_s = max(_STRAY_WORK_S, 0.01 * subject.typical.wall_s)
    if subject.typical.stray_s < least_s:
        return 0.0
    call, shortest_s = subject.rehearsal(), float("inf")
    stream = torch.cuda.current_stream(subject.device)
    for _ in range(_TRIES):
        with subject.scope():
            call.once()
            stream.synchronize()
            start = perf_counter()
            synchronize(subject.device)
            shortest_s = min(shortest_s, perf_counter() - start)
        if shortest_s < least_s:
            return 0.0
    return shortest_s
