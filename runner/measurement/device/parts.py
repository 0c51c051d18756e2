"""A model's time by module class.

Each module leaves a mark in the profile as it starts and as it ends. The work between two marks
belongs to the innermost module that was running, so the parts never overlap.
"""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack

import torch
from torch.nn import Module

from runner.measurement.device import cupti
from runner.measurement.device.identity import is_nvidia, synchronize
from runner.measurement.device.spin import MARK, spin
from runner.measurement.inputs.calls import BareCall

OUTSIDE = "outside the modules"
_PROFILES = 5
_PROFILING_S = 1.0


def time_by_part(
    call: BareCall, model: Module, device: torch.device
) -> dict[str, tuple[int, float]]:
    """The calls of each class, and the device's time in its own code. Empty if CUPTI fails."""
    profiles: list[Counter[str]] = []
    calls: Counter[str] = Counter()
    for _ in range(_PROFILES if device.type == "cpu" or is_nvidia(device) else 0):
        calls, times_ns = _profiled(call, model, device)
        profiles += [times_ns] if times_ns else []
        if sum(each.total() for each in profiles) / 1e9 > _PROFILING_S:
            break
    names = {name for profile in profiles for name in profile}
    # Other work only ever adds time.
    times_s = {name: min(profile[name] for profile in profiles) / 1e9 for name in sorted(names)}
    return {name: (calls[name], time_s) for name, time_s in times_s.items()}


def _profiled(
    call: BareCall, model: Module, device: torch.device
) -> tuple[Counter[str], Counter[str]]:
    running, owners, calls = [OUTSIDE], [OUTSIDE], Counter[str]()

    def mark() -> None:
        owners.append(running[-1])
        if device.type == "cuda":
            spin(MARK, 0, device)
        else:
            with torch.autograd.profiler.record_function(MARK):
                pass

    def enter(module: Module, *_: object) -> None:
        running.append(type(module).__name__)
        calls[running[-1]] += 1
        mark()

    def leave(*_: object) -> None:
        running.pop()
        mark()

    call.reset()
    synchronize(device)
    with ExitStack() as hooks, cupti.profiler(device) as profile:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        call.run()
    work = cupti.activities if device.type == "cuda" else cupti.outermost_operators
    marks, times_ns = 0, Counter[str]()
    for activity in work(profile):
        if activity.name == MARK:
            marks += 1
        else:
            times_ns[owners[marks]] += activity.end_ns - activity.start_ns
    return calls, times_ns if marks == len(owners) - 1 else Counter()
