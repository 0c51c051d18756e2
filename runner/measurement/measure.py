"""Times trials side by side: picks the timer, follows the policy, and watches the card."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import torch

from runner.config.schema import TIMERS
from runner.flags import Flag
from runner.jitter import DEJITTERED
from runner.measurement import sampling
from runner.measurement.cache import Evictor
from runner.measurement.calls import BareCall
from runner.measurement.device import gpu_uuid, is_nvidia
from runner.measurement.noise import jitter_flags, sample_flags
from runner.measurement.nvml import sensors_of
from runner.measurement.pace import pace_of
from runner.measurement.streams import stray_s
from runner.measurement.supply import Supply
from runner.measurement.telemetry import Telemetry
from runner.measurement.timers import Timer, TimerUnavailable, timer_class
from runner.measurement.trees import total_bytes
from runner.measurement.trial import Trial
from runner.policies import Policy, Series, Sustained
from runner.statistics import median_interval
from runner.store.records import Pace
from runner.workload import Metric

#: Reading the CPU's clock twice costs about 1% of this.
_SHORTEST_SINGLE_CALL_S = 20e-6


@dataclass(frozen=True)
class Method:
    timer: str
    cache: str
    policy: Policy
    #: The timer and cache that the same case got before.
    earlier: tuple[str, str] | None = None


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
    median_s: float
    ci_low_s: float
    ci_high_s: float
    pace: Pace | None = None

    def __repr__(self) -> str:
        head = (
            f"{self.median_s * 1e6:.2f} µs [{self.ci_low_s * 1e6:.2f}, {self.ci_high_s * 1e6:.2f}]"
            f" ({self.timer} timer, {self.cache} cache, {self.regime}, {len(self.samples)} samples)"
        )
        return "\n  ".join([head, *self.flags])


def measure_functions(
    functions: Sequence[Callable[[], Any]],
    device: torch.device,
    method: Method,
    read_bytes: int = 0,
) -> list[Measurement]:
    """Unchecked. `read_bytes` is the size of their inputs, where that is known."""
    calls = {Trial(device): BareCall(function) for function in functions}
    for trial, call in calls.items():
        written = total_bytes(trial.observe(call))
        trial.written_share = written / (written + read_bytes) if read_bytes else 0.0
    return measure_trials(list(calls), Supply(calls), method)


def measure_trials(trials: Sequence[Trial], supply: Supply, method: Method) -> list[Measurement]:
    """Each trial must have been observed at least once, so that its first call is behind it."""
    device, policy = trials[0].device, method.policy
    for trial in trials:
        trial.series, trial.repeated = Series(warmup_s=trial.series.warmup_s), False
        trial.kernel_times_s = {}
        sampling.warm_up(trial, supply, policy)
    cache, cache_flags = _cache_mode(trials, method)
    timer, timer_flags = _choose_timer(trials, supply, method, cache)

    sensors = sensors_of(gpu_uuid(device))
    if isinstance(policy, Sustained):
        telemetry = {trial: Telemetry(sensors, energy=True) for trial in trials}
        sampling.sample_sustained(
            timer, trials, supply, policy.seconds, lambda trial: telemetry[trial].watch()
        )
    else:
        telemetry = dict.fromkeys(trials, Telemetry(sensors))
        with telemetry[trials[0]].watch():
            sampling.sample_bursts(timer, trials, supply, policy)

    def measurement(trial: Trial) -> Measurement:
        watched, host_s, series = telemetry[trial], trial.typical.host_s, trial.series
        metrics: dict[str, Metric] = {
            "first_call_s": trial.observations[0].wall_s,
            "warmup_s": series.warmup_s,
            **watched.metrics(),
        }
        if device.type == "cuda":
            metrics["host_s"] = host_s
        if series.readings:
            metrics["ruler_s"] = median(sum(rulers) for _, *rulers in series.readings)
        if watts := watched.mean_power_w():
            pace_s = max(fmean(series.samples), host_s if timer.name == "kernel" else 0)
            metrics["energy_j"] = watts * pace_s
        flags = sample_flags(series.samples, host_s if timer.hides_host else None)
        if dejittered := series.dejittered:
            summary = median(dejittered), *median_interval(dejittered)
            metrics.update(zip(DEJITTERED, summary, strict=True))
            flags += jitter_flags(series.samples, dejittered, sum(trial.kernels.values()))
        low_s, high_s = median_interval(series.samples)
        return Measurement(
            samples=series.samples,
            timer=timer.name,
            cache=cache,
            regime=policy.regime,
            stop=series.stop,
            flags=[*flags, *trial.flags, *watched.flags(), *timer_flags, *cache_flags],
            metrics=metrics,
            kernels=trial.kernels,
            telemetry=watched.series(),
            median_s=median(series.samples),
            ci_low_s=low_s,
            ci_high_s=high_s,
            pace=pace_of(series.readings),
        )

    return [measurement(trial) for trial in trials]


def _cache_mode(trials: Sequence[Trial], method: Method) -> tuple[str, list[str]]:
    if method.cache == "warm":
        return "warm", []
    if isinstance(method.policy, Sustained):
        return "warm", [Flag.WARM.because("sustained calls run back to back, with no eviction")]
    shortest_s = min(trial.typical.wall_s for trial in trials)
    is_short = (
        method.earlier[1] == "warm" if method.earlier else shortest_s < _SHORTEST_SINGLE_CALL_S
    )
    if trials[0].device.type == "cpu" and is_short:
        cause = f"a {shortest_s * 1e6:.1f} µs call is timed in loops, with no eviction"
        return "warm", [Flag.WARM.because(cause)]
    return "cold", []


def _choose_timer(
    trials: Sequence[Trial], supply: Supply, method: Method, cache: str
) -> tuple[Timer, list[str]]:
    """Trials share one timer: the first candidate that can time them all."""
    device = trials[0].device
    evictor = Evictor(device) if cache == "cold" else None

    def prepared(name: str) -> Timer:
        timer = timer_class(name)(device, evictor)
        for trial in trials:
            trial.flags.clear()
            with supply.rehearsal(trial) as call:
                timer.prepare(trial, call)
        return timer

    if method.timer != "auto" or not is_nvidia(device):
        return prepared(method.timer.replace("auto", "wall")), []
    seen = [trial.typical for trial in trials]

    def strays() -> bool:
        def missed_s(trial: Trial) -> float:
            with supply.rehearsal(trial) as call:
                return stray_s(trial, call)

        return any(map(missed_s, trials))

    with supply.rehearsal(trials[0]) as call:
        loops = isinstance(method.policy, Sustained) and not call.resets
    if loops:
        # Tracing seconds of launches is costly, and events are as good on a GPU that stays busy.
        is_launch_bound = any(typical.host_s > 0.4 * typical.wall_s for typical in seen)
        first = "wall" if strays() else "graph" if is_launch_bound else "events"
    else:
        first = "kernel"
    if method.earlier and method.earlier[0] in TIMERS[1:]:
        with suppress(TimerUnavailable):
            return prepared(method.earlier[0]), []
    try:
        return prepared(first), []
    except TimerUnavailable as error:
        flag = Flag(f"no-{first}-timer").because(str(error))
    # Events see neither other streams nor a call that does all its work on the host.
    on_host = any(typical.host_s > max(0.9 * typical.wall_s, 200e-6) for typical in seen)
    return prepared("wall" if not loops and (on_host or strays()) else "events"), [flag]
