"""Which kernels a call launched."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Protocol

import torch

from runner.measurement.device import cupti
from runner.measurement.device.identity import is_nvidia, synchronize
from runner.measurement.device.spin import GATE, MARK, spin

Probe = Callable[[], AbstractContextManager[None]]


@dataclass
class Evidence:
    #: Launches by name. On a CPU these are torch's operators. None if CUPTI recorded nothing.
    kernels: dict[str, int] | None = None
    times_s: dict[str, float] = field(default_factory=dict)
    #: How long the GPU was at work.
    busy_s: float = 0.0
    #: How long the host took.
    host_s: float = 0.0
    trace: bytes = field(default=b"", repr=False)


def gather(untimed_pass: Callable[[Probe], None], device: torch.device, trace: bool) -> Evidence:
    evidence = Evidence()
    on_gpu = device.type == "cuda"

    @contextmanager
    def probe() -> Iterator[None]:
        synchronize(device)
        with cupti.profiler(device, host_ops=trace) as profile:
            if is_nvidia(device):
                spin(GATE, 0, device)
            start = perf_counter()
            yield
            evidence.host_s = perf_counter() - start
            if is_nvidia(device):
                spin(MARK, 0, device)
        if not on_gpu:
            evidence.kernels = dict(Counter(e.name() for e in profile.kineto_results.events()))
            evidence.times_s = cupti.times_s(cupti.outermost_operators(profile))
        elif not is_nvidia(device):
            evidence.kernels = dict(Counter(item.name for item in cupti.activities(profile)))
        elif found := cupti.brackets(cupti.activities(profile)):
            evidence.kernels = dict(Counter(activity.name for activity in found[0].work))
            evidence.times_s = cupti.times_s(found[0].work)
            evidence.busy_s = cupti.busy_s(found[0].work) if found[0].work else 0.0
        if trace:
            with tempfile.TemporaryDirectory() as folder:
                profile.export_chrome_trace(str(Path(folder, "trace.json")))
                evidence.trace = Path(folder, "trace.json").read_bytes()

    for _ in range(2):  # A process's first profile can come back empty.
        untimed_pass(probe)
        if evidence.kernels is not None:
            break
    return evidence


class _Runs(Protocol):
    @property
    def run(self) -> Callable[[], object]: ...

    def reset(self) -> None: ...


def of_one_call(call: _Runs, device: torch.device, trace: bool = False) -> Evidence:
    def one_call(probe: Probe) -> None:
        call.reset()
        with probe():
            call.run()

    return gather(one_call, device, trace)
