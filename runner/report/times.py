"""The statistics of one row, over all of its processes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from runner.jitter import DEJITTERED
from runner.statistics import (
    log_half_width,
    median_interval,
    percentiles,
    pooled_spread,
    t_quantile,
)
from runner.store.records import Row

_FEWEST_FOR_AN_INTERVAL = 9


@dataclass(frozen=True)
class Estimate:
    """A time with its 95% interval."""

    median_s: float
    low_s: float
    high_s: float
    #: The median in each process.
    processes: tuple[float, ...]

    @property
    def width(self) -> float:
        """Half of the interval, as a logarithm."""
        return log_half_width(self.low_s, self.high_s)


@dataclass(frozen=True)
class Times:
    samples: int
    #: The row's one time, which every table, plot and comparison shows.
    time: Estimate
    mean_s: float
    max_s: float
    p90_s: float
    p95_s: float
    p99_s: float
    #: Of each process: its fastest sample, and its `own_s` if all of them recorded one.
    minima: tuple[float, ...]
    own: tuple[float, ...]
    dejittered: Estimate | None

    @property
    def has_interval(self) -> bool:
        """Of a few samples in one process, only the range is known."""
        return len(self.time.processes) > 1 or self.samples >= _FEWEST_FOR_AN_INTERVAL


def times_of(repeats: Sequence[Row]) -> Times:
    if not all(row.samples_s for row in repeats):
        raise ValueError("a row that was timed has no samples")
    samples = [sample for row in repeats for sample in row.samples_s]
    at = percentiles(samples)
    medians = [median(row.samples_s) for row in repeats]
    dejittered = _recorded(repeats, *DEJITTERED)
    return Times(
        samples=len(samples),
        time=_estimate(medians, *median_interval(samples)),
        mean_s=fmean(samples),
        max_s=max(samples),
        p90_s=at[90],
        p95_s=at[95],
        p99_s=at[99],
        minima=tuple(min(row.samples_s) for row in repeats),
        own=tuple(own for (own,) in _recorded(repeats, "own_s")),
        dejittered=_estimate([each[0] for each in dejittered], *dejittered[0][1:])
        if dejittered
        else None,
    )


def _recorded(repeats: Sequence[Row], *names: str) -> list[list[float]]:
    """These metrics of each process, or nothing unless all have them."""
    found = [[row.metrics.get(name, 0.0) for name in names] for row in repeats]
    are_times = all(
        isinstance(each, float) and 0 < each < math.inf for own in found for each in own
    )
    return found if are_times else []


def _estimate(medians: Sequence[float], low_s: float, high_s: float) -> Estimate:
    """Samples of one process share its luck, so with several each counts as one observation."""
    middle = median(medians)
    if len(medians) > 1:
        spread, (count,) = pooled_spread([math.log(time) for time in medians])
        factor = math.exp(t_quantile(count - 1, 0.975) * spread / math.sqrt(count))
        low_s, high_s = middle / factor, middle * factor
    return Estimate(middle, low_s, high_s, tuple(medians))
