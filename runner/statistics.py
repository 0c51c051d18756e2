"""Statistics of timing samples. They are skewed and have outliers, so all rests on order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median, pvariance, quantiles

_Z_95 = 1.959964
_ODD = 6


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The median's distribution-free 95% interval. Under nine samples it is their range."""
    ordered, count = sorted(samples), len(samples)
    outside = max(math.floor((count + 1 - _Z_95 * math.sqrt(count)) / 2) - 1, 0)
    return ordered[outside], ordered[count - 1 - outside]


def log_half_width(low: float, high: float) -> float:
    """Half an interval's width, relative to its middle."""
    return math.log(high / low) / 2 if low > 0 else math.inf


def drift(samples: Sequence[float]) -> float:
    """The later half's median over the earlier half's, less one. Zero if noise explains it."""
    half = len(samples) // 2
    if half < 5:
        return 0.0
    early, late = samples[:half], samples[half:]
    (early_low, early_high), (late_low, late_high) = median_interval(early), median_interval(late)
    if late_low <= early_high and early_low <= late_high:
        return 0.0
    return median(late) / median(early) - 1


def percentiles(samples: Sequence[float]) -> list[float]:
    """Indexed by the percentage, from 1 to 99."""
    return [
        math.nan,
        *quantiles([*samples] * (2 if len(samples) < 2 else 1), n=100, method="inclusive"),
    ]


def t_quantile(freedom: int, share: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, share))


def pooled_spread(*groups: Sequence[float]) -> tuple[float, list[int]]:
    """The standard deviation within groups, and their sizes, without their odd members."""
    kept = without_odd(*groups)
    return _pooled(kept), [len(group) for group in kept]


def without_odd(*groups: Sequence[float]) -> list[list[float]]:
    """A member is odd if it lies far outside what the others span. At most one in three is."""
    kept = [sorted(group, key=lambda value: abs(value - median(group))) for group in groups]
    cores = [group[: len(group) - len(group) // 3] for group in kept]
    # The cores are the tightest part of their groups, so this is well under the true spread.
    reach = _ODD * _pooled(cores)
    return [
        [*core, *(value for value in group[len(core) :] if abs(value - median(group)) <= reach)]
        for group, core in zip(kept, cores, strict=True)
    ]


def _pooled(groups: Sequence[Sequence[float]]) -> float:
    squares = sum(pvariance(group) * len(group) for group in groups)
    return math.sqrt(squares / sum(len(group) - 1 for group in groups))
