"""Kernels that spin on the GPU's own clock for a given time.

Each has a name of its own, so that a trace tells the runner's kernels from those under test.
"""

from __future__ import annotations

from functools import cache

import torch

from runner.measurement.device.identity import is_nvidia
from runner.measurement.device.ptx import launch

LONGEST_REST_S = 0.005

#: Holds the stream while the host enqueues a call, and marks the start of its sample.
GATE = "runner_gate"
#: Marks the end of a sample.
MARK = "runner_mark"
#: A kernel of known length, to check timers against.
KNOWN_LENGTH = "runner_known_length"

_ENTRY = """
.visible .entry NAME(.param .u64 nanoseconds)
{
    .reg .u64 %length, %start, %elapsed;
    .reg .pred %early;
    ld.param.u64 %length, [nanoseconds];
    mov.u64 %start, %globaltimer;
AGAIN:
    mov.u64 %elapsed, %globaltimer;
    sub.u64 %elapsed, %elapsed, %start;
    setp.lt.u64 %early, %elapsed, %length;
    @%early bra AGAIN;
    ret;
}
"""


@cache
def _source(name: str) -> str:
    return _ENTRY.replace("NAME", name)


def spin(name: str, seconds: float, device: torch.device) -> None:
    """Launch one thread that spins, on the current stream."""
    launch(_source(name), name, device, (1, 1), round(seconds * 1e9))


def rest(call_s: float, device: torch.device) -> None:
    """Idle for about as long as a call takes, which keeps a burst off the power cap."""
    if is_nvidia(device):
        spin(GATE, min(call_s, LONGEST_REST_S), device)
