"""What the GPU ran and when, from CUPTI through torch's profiler."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch.autograd import DeviceType

from runner.measurement.device.spin import GATE, MARK

_PROFILED: set[torch.device] = set()


class Activity(NamedTuple):
    """One kernel, copy or fill on the device."""

    #: Rises with each launch on the host, whichever stream it goes to.
    launch: int
    start_ns: int
    end_ns: int
    name: str
    stream: int = 0


class Bracket(NamedTuple):
    """What was launched between a mark and the last gate before it."""

    gate: Activity
    work: list[Activity]


def profiler(device: torch.device, host_ops: bool = False) -> Any:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or each profile prints lines of its own.
    # This class, unlike torch.profiler's, builds no Python event tree unless it is asked to.
    if on_gpu := device.type == "cuda":
        _PROFILED.add(device)
    return torch.autograd.profiler.profile(
        use_device="cuda" if on_gpu else None, use_cpu=host_ops or not on_gpu, use_kineto=True
    )


def has_run() -> bool:
    """From then on it slows each launch and each graph, for as long as the process lives."""
    return bool(_PROFILED)


def activities(profile: Any) -> list[Activity]:
    """The device's work in launch order."""
    found = []
    for event in profile.kineto_results.events():
        if event.device_type() == DeviceType.CUDA and not event.is_user_annotation():
            start = event.start_ns()
            end, stream = start + event.duration_ns(), event.device_resource_id()
            found.append(Activity(event.correlation_id(), start, end, event.name(), stream))
    return sorted(found)


def brackets(launched: Iterable[Activity]) -> list[Bracket]:
    closed, current = [], None
    for activity in launched:
        if activity.name == GATE:
            current = Bracket(activity, [])
        elif current and activity.name == MARK:
            closed.append(current)
            current = None
        elif current:
            current.work.append(activity)
    return closed


def span_s(work: Sequence[Activity]) -> float:
    """From the first start to the last end."""
    return (max(item.end_ns for item in work) - min(item.start_ns for item in work)) / 1e9


def gaps_s(work: Sequence[Activity]) -> list[float]:
    """Each stretch between the first start and the last end in which nothing ran."""
    ordered = sorted(work, key=lambda item: item.start_ns)
    pairs = zip(ordered[1:], accumulate((item.end_ns for item in ordered), max), strict=False)
    return [(item.start_ns - reached) / 1e9 for item, reached in pairs if item.start_ns > reached]


def busy_s(work: Sequence[Activity]) -> float:
    """The time in which anything ran, in whole nanoseconds."""
    return round(span_s(work) - sum(gaps_s(work)), 9)


def times_s(work: Iterable[Activity]) -> dict[str, float]:
    """By name, the time of all launches of a kernel together."""
    times: dict[str, float] = {}
    for item in work:
        times[item.name] = times.get(item.name, 0) + (item.end_ns - item.start_ns) / 1e9
    return times


def outermost_operators(profile: Any) -> Iterator[Activity]:
    """A CPU's work, without the operators that others call."""
    reached = 0
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.start_ns() >= reached:
            reached = event.start_ns() + event.duration_ns()
            yield Activity(0, event.start_ns(), reached, event.name())
