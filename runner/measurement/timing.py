"""Times rival calls side by side: picks the timer, follows the policy, and watches the card."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

import torch

from runner.config.schema import IterationsConfig
from runner.jitter import DEJITTERED
from runner.measurement import sampling
from runner.measurement.cache import CacheFlusher
from runner.measurement.device import gpu_uuid
from runner.measurement.flags import jitter_flags, sample_flags
from runner.measurement.nvml import sensors_of
from runner.measurement.subject import Subject
from runner.measurement.telemetry import Telemetry
from runner.measurement.timers import STRAY_WORK_S, TIMERS, Timer, TimerUnavailable
from runner.statistics import median_interval, summarize
from runner.workload import Metric

#: Reading the CPU's clock twice costs about 1% of this.
_SHORTEST_SINGLE_CALL_S = 20e-6


@dataclass(frozen=True)
class Method:
    timer: str
    cache: str
    iterations: IterationsConfig


@dataclass(repr=False)
class Measurement:
    """The samples of one call, in seconds, and how they were taken."""

    samples: list[float]
    timer: str
    cache: str
    regime: str
    stop: str
    flags: list[str]
    metrics: dict[str, Metric]
    kernels: dict[str, int]
    telemetry: dict[str, list[float | None]]
    median_s: float = field(init=False)
    ci_low_s: float = field(init=False)
    ci_high_s: float = field(init=False)

    def __post_init__(self) -> None:
        summary = summarize(self.samples)
        self.median_s = summary["median_s"]
        self.ci_low_s, self.ci_high_s = summary["ci_low_s"], summary["ci_high_s"]

    def __repr__(self) -> str:
        head = (
            f"{self.median_s * 1e6:.2f} µs [{self.ci_low_s * 1e6:.2f}, {self.ci_high_s * 1e6:.2f}]"
            f" ({self.timer} timer, {self.cache} cache, {self.regime}, {len(self.samples)} samples)"
        )
        return "\n  ".join([head, *self.flags])


def time_rivals(subjects: Sequence[Subject], method: Method) -> list[Measurement]:
    """Each subject must have been observed at least once, so that its first call is behind it."""
    device, iterations = subjects[0].device, method.iterations
    sustained = iterations.policy == "sustained"
    for subject in subjects:
        sampling.warm_up(subject, iterations)
    cache, cache_flags = _cache_mode(subjects, method)
    timer, timer_flags = _choose_timer(subjects, method, cache)

    sensors = sensors_of(gpu_uuid(device))
    if sustained:
        telemetry = {subject: Telemetry(sensors, energy=True) for subject in subjects}
        seconds = iterations.seconds or 0
        sampling.sample_sustained(timer, subjects, seconds, lambda s: telemetry[s].watch())
    else:
        telemetry = dict.fromkeys(subjects, Telemetry(sensors))
        with telemetry[subjects[0]].watch():
            if iterations.count:
                sampling.sample_fixed(timer, subjects, iterations.count)
            else:
                budget_s, tolerance = iterations.seconds or 0, iterations.tolerance or 0
                sampling.sample_adaptively(timer, subjects, budget_s, tolerance)

    def measurement(subject: Subject) -> Measurement:
        watched, host_s = telemetry[subject], subject.typical.host_s
        metrics: dict[str, Metric] = {"warmup_s": subject.warmup_s, **watched.metrics()}
        if device.type == "cuda":
            metrics["host_s"] = host_s
        if sustained and (watts := watched.mean_power_w()):
            pace_s = max(fmean(subject.samples), host_s if timer.name == "kernel" else 0)
            metrics["energy_j"] = watts * pace_s
        flags = sample_flags(subject.samples, None if timer.name == "wall" else host_s)
        if dejittered := subject.dejittered:
            summary = median(dejittered), *median_interval(dejittered)
            metrics.update(zip(DEJITTERED, summary, strict=True))
            flags += jitter_flags(subject.samples, dejittered, sum(subject.kernels.values()))
        return Measurement(
            samples=subject.samples,
            timer=timer.name,
            cache=cache,
            regime="sustained" if sustained else "burst",
            stop=subject.stop,
            flags=[*flags, *subject.flags, *watched.flags(), *timer_flags, *cache_flags],
            metrics=metrics,
            kernels=subject.kernels,
            telemetry=watched.series(),
        )

    return [measurement(subject) for subject in subjects]


def _cache_mode(subjects: Sequence[Subject], method: Method) -> tuple[str, list[str]]:
    if method.cache == "warm":
        return "warm", []
    if method.iterations.policy == "sustained":
        return "warm", ["warm: sustained calls run back to back, with no flush between"]
    shortest_s = min(subject.typical.wall_s for subject in subjects)
    if subjects[0].device.type == "cpu" and shortest_s < _SHORTEST_SINGLE_CALL_S:
        return "warm", [f"warm: a {shortest_s * 1e6:.1f} µs call is timed in batches, unflushed"]
    return "cold", []


def _choose_timer(
    subjects: Sequence[Subject], method: Method, cache: str
) -> tuple[Timer, list[str]]:
    """Rivals share one timer: the first candidate that can time them all."""
    device = subjects[0].device
    flusher = CacheFlusher(device) if cache == "cold" else None
    flags: list[str] = []
    *preferred, last = _candidates(subjects, method, device)
    for name in preferred:
        try:
            return _prepared(TIMERS[name](device, flusher), subjects), flags
        except TimerUnavailable as error:
            flags.append(f"no-{name}-timer: {error}")
    return _prepared(TIMERS[last](device, flusher), subjects), flags


def _prepared(timer: Timer, subjects: Sequence[Subject]) -> Timer:
    for subject in subjects:
        subject.flags.clear()
        subject.take_turn()
        timer.prepare(subject)
    return timer


def _candidates(subjects: Sequence[Subject], method: Method, device: torch.device) -> list[str]:
    if method.timer != "auto":
        return [method.timer]
    if device.type != "cuda":
        return ["wall"]
    seen = [subject.typical for subject in subjects]
    launch_bound = any(typical.host_s > 0.4 * typical.wall_s for typical in seen)
    stray = any(typical.stray_s > STRAY_WORK_S for typical in seen)
    if method.iterations.policy == "sustained":
        # Tracing seconds of launches is costly, and events are as good on a GPU that stays busy.
        return ["wall"] if stray else ["graph", "events"] if launch_bound else ["events"]
    # Events see neither other streams nor a call that does all its work on the host.
    on_host = any(typical.host_s > max(0.9 * typical.wall_s, 200e-6) for typical in seen)
    return ["kernel", "wall" if stray or on_host else "events"]
