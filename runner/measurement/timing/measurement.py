"""Sums up a subject's samples."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from runner.flags import Flag
from runner.jitter import DEJITTERED
from runner.measurement.timing.noise import jitter_flags, sample_flags, shared_cpu_flags
from runner.measurement.timing.sampling import Samples
from runner.measurement.timing.subject import Reading
from runner.statistics import median_interval
from runner.workload import Metric


@dataclass(frozen=True, repr=False)
class Measurement:
    """The samples of one call, in seconds, and how they were taken."""

    samples: list[float]
    timer: str
    cache: str
    regime: str
    stop: str
    flags: list[str]
    metrics: dict[str, Metric]
    #: Launches per call by name, and their time, where the timer saw them.
    kernels: dict[str, int]
    kernel_times_s: dict[str, float]
    telemetry: dict[str, list[float | None]]
    median_s: float
    ci_low_s: float
    ci_high_s: float
    #: By module class: its calls, and its own time in them.
    parts: dict[str, tuple[int, float]] = field(default_factory=dict)

    def __repr__(self) -> str:
        head = (
            f"{self.median_s * 1e6:.2f} µs [{self.ci_low_s * 1e6:.2f}, {self.ci_high_s * 1e6:.2f}]"
            f" ({self.timer} timer, {self.cache} cache, {self.regime}, {len(self.samples)} samples)"
        )
        return "\n  ".join([head, *self.flags])


def measurement_of(taken: Samples, first_call_s: float) -> Measurement:
    timer, series, telemetry = taken.timer, taken.series, taken.telemetry
    subject, samples = timer.subject, series.samples
    readings, host_s = taken.readings[-len(samples) :], subject.typical.host_s
    kernels = dict(Counter(name for last in readings[-1:] for name, _ in last.launches))
    warmup_s = subject.warmup_s + series.warmup_s
    metrics: dict[str, Metric] = {"first_call_s": first_call_s, "warmup_s": warmup_s}
    metrics |= telemetry.metrics()
    flags = sample_flags(samples, host_s if timer.hides_host else None)
    if subject.device.type == "cuda":
        metrics["host_s"] = host_s
    if watts := telemetry.mean_power_w():
        metrics["energy_j"] = watts * max(fmean(samples), host_s if timer.name == "kernel" else 0)
    if own := [reading.own_s for reading in readings if reading.own_s]:
        metrics["own_s"] = median(own)
        flags += shared_cpu_flags(samples, own)
    if dejittered := [reading.dejittered_s for reading in readings if reading.dejittered_s]:
        summary = median(dejittered), *median_interval(dejittered)
        metrics.update(zip(DEJITTERED, summary, strict=True))
        flags += jitter_flags(samples, dejittered, sum(kernels.values()))
    cache = "cold" if timer.evictor else "warm"
    if cache != subject.method.cache:
        flags.append(Flag.WARM.because("sustained calls run back to back, with no eviction"))
    return Measurement(
        samples,
        timer.name,
        cache,
        subject.method.policy.regime,
        series.stop,
        [*flags, *timer.flags, *telemetry.flags()],
        metrics,
        kernels,
        _kernel_times_s(readings),
        telemetry.series(),
        median(samples),
        *median_interval(samples),
    )


def _kernel_times_s(readings: Sequence[Reading]) -> dict[str, float]:
    every = defaultdict(list)
    for reading in readings:
        totals: dict[str, float] = defaultdict(float)
        for name, seconds in reading.launches:
            totals[name] += seconds
        for name, seconds in totals.items():
            every[name].append(seconds)
    return {name: median(times) for name, times in every.items()}
