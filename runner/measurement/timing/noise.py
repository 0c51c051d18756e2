"""Flags for samples that are too few, too spread out or not steady."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from runner.flags import Flag
from runner.jitter import jitter_margin_s
from runner.policies import DRIFT
from runner.statistics import drift, log_half_width, median_interval, percentiles

_FEW_SAMPLES = 9
_NOISY_INTERVAL = 0.02
_NOISY_SPREAD = 0.15


def sample_flags(samples: Sequence[float], host_s: float | None) -> list[str]:
    """`host_s` is the host's cost per call, given where the samples are device time."""
    flags = []
    middle, at = median(samples), percentiles(samples)
    width = log_half_width(*median_interval(samples))
    spread = (at[75] - at[25]) / middle
    if len(samples) < _FEW_SAMPLES:
        flags.append(Flag.FEW_SAMPLES.because(f"{len(samples)}, too few for a 95% interval"))
    elif width > _NOISY_INTERVAL:
        flags.append(Flag.NOISY.because(f"the median is known to ±{width:.1%}"))
    elif spread > _NOISY_SPREAD:
        cause = f"the middle half of the samples spans {spread:.0%} of the median"
        flags.append(Flag.NOISY.because(cause))
    if abs(change := drift(samples)) > DRIFT:
        cause = f"the later samples differ by {change:+.1%} from the earlier"
        flags.append(Flag.DRIFTING.because(cause))
    if host_s is not None and host_s > middle:
        cause = f"a call costs the host {host_s * 1e6:.1f} µs and the GPU {middle * 1e6:.1f} µs"
        flags.append(Flag.LAUNCH_BOUND.because(cause))
    return flags


def jitter_flags(samples: Sequence[float], dejittered: Sequence[float], launches: int) -> list[str]:
    middle = median(samples)
    margin = jitter_margin_s(launches - 1) / middle
    # Kernels in a graph, or that overlap, have no jitter to take out.
    if margin <= _NOISY_INTERVAL or median(dejittered) == middle:
        return []
    cause = f"the gaps between {launches} launches can move the time by ±{margin:.0%}"
    return [Flag.JITTER.because(cause)]


def shared_cpu_flags(samples: Sequence[float], own: Sequence[float]) -> list[str]:
    share = 1 - median(own) / median(samples)
    if share <= _NOISY_SPREAD:
        return []
    return [Flag.SHARED_CPU.because(f"another program had the core for {share:.0%} of the time")]
