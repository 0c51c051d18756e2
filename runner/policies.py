"""Iteration policies: how long to warm up, and how many samples to take.

A policy sees only numbers. Its fields are its keys, which its file in conf/iterations/ describes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from statistics import median
from typing import Any, ClassVar

from runner.statistics import drift, log_half_width, median_interval

#: A change between the halves of a series that means it isn't steady.
DRIFT = 0.02
ENOUGH_SAMPLES = 20
#: The `stop` of a series whose implementation has dropped out.
FAILED = "failed"

# A card's clock wanders over tens of milliseconds, which a shorter round can't see: its interval
# would be tight, yet differ from run to run.
_FIRST_ROUND_S = 0.04
_LONGEST_ROUND = 500


@dataclass(eq=False)
class Series:
    """One implementation's samples, and what taking them has cost."""

    samples: list[float] = field(default_factory=list)
    #: What one sample is expected to cost, before any is taken.
    guess_s: float = 0.0
    #: The cost of the samples, with their evictions and rests.
    spent_s: float = 0.0
    #: The cost of preparing and verifying them.
    overhead_s: float = 0.0
    warmup_s: float = 0.0
    #: Why sampling ended. Empty while it goes on.
    stop: str = ""


def is_speeding_up(times: Sequence[float]) -> bool:
    """Between the halves, or just now, which the halves can't show yet."""
    return drift(times) < -DRIFT or max(times[-5:]) < (1 - DRIFT) * median(times)


def _key(default: float, at_least: float) -> Any:
    return field(default=default, metadata={"at_least": at_least})


@dataclass(frozen=True)
class Policy:
    regime: ClassVar[str] = "burst"

    def warm_up(self) -> tuple[int, float]:
        """A count of calls to make, and the seconds to go on for unless the times are steady."""
        raise NotImplementedError

    def rounds(self, every: Sequence[Series], resolution_s: float) -> Iterator[list[int]]:
        """How many more samples each series gets. They are taken before the next is asked for."""
        raise NotImplementedError


@dataclass(frozen=True)
class Fixed(Policy):
    """A set number of warm-up calls and samples"""

    count: int = _key(100, 1)
    warmup: int = _key(10, 0)

    def warm_up(self) -> tuple[int, float]:
        return self.warmup, 0.0

    def rounds(self, every: Sequence[Series], resolution_s: float) -> Iterator[list[int]]:
        for taken in range(0, self.count, _LONGEST_ROUND):
            count = min(_LONGEST_ROUND, self.count - taken)
            yield [0 if series.stop == FAILED else count for series in every]
        for series in every:
            series.stop = series.stop or "count"


@dataclass(frozen=True)
class Adaptive(Policy):
    """Warm up until steady, then sample until the median is known well"""

    seconds: float = _key(1.0, 0.001)
    tolerance: float = _key(0.005, 0)

    def warm_up(self) -> tuple[int, float]:
        return 0, self.seconds / 4

    def rounds(self, every: Sequence[Series], resolution_s: float) -> Iterator[list[int]]:
        """Rounds double. All series stay in while any needs more and they have time."""
        rules = [_StoppingRule(series, self, resolution_s) for series in every]
        slowest_s = max(series.guess_s + series.overhead_s for series in every)
        count = min(max(round(_FIRST_ROUND_S / slowest_s), ENOUGH_SAMPLES), 100)
        while not all(series.stop for series in every):
            counts = [min(count, rule.affordable()) for rule in rules]
            yield counts
            for rule, taken in zip(rules, counts, strict=True):
                rule.judge(taken)
            count = min(max(len(series.samples) for series in every), _LONGEST_ROUND)


@dataclass(frozen=True)
class Quick(Adaptive):
    """As adaptive, with a small budget and a loose target"""

    seconds: float = _key(0.05, 0.001)
    tolerance: float = _key(0.03, 0)


@dataclass(frozen=True)
class Sustained(Policy):
    """Calls back to back, long enough for the power cap to act"""

    regime = "sustained"

    seconds: float = _key(2.0, 0.001)

    def warm_up(self) -> tuple[int, float]:
        return 0, self.seconds / 4


POLICIES: dict[str, type[Policy]] = {
    policy.__name__.lower(): policy for policy in (Adaptive, Quick, Fixed, Sustained)
}
POLICY_KEYS = {"policy", *(key.name for policy in POLICIES.values() for key in fields(policy))}


@dataclass
class _StoppingRule:
    series: Series
    policy: Adaptive
    resolution_s: float
    taken: int = 0
    width: float = math.inf
    rounds_without_gain: int = 0

    def cost_s(self) -> float:
        return self.series.spent_s / self.taken if self.taken else self.series.guess_s

    def affordable(self) -> int:
        series, budget_s = self.series, self.policy.seconds
        if series.stop == FAILED:
            return 0
        count = max(int((budget_s - series.spent_s) / self.cost_s()), 0)
        if self.taken and series.overhead_s:
            # Preparing has a budget of its own, which never leaves a row with too few samples.
            by_overhead = int(self.taken * (budget_s / 4 / series.overhead_s - 1))
            count = min(count, max(by_overhead, ENOUGH_SAMPLES - len(series.samples), 0))
        fewest = 3 if self.cost_s() < max(budget_s, 1.0) else 1
        return max(count, fewest - len(series.samples))

    def judge(self, new_samples: int) -> None:
        series = self.series
        if not new_samples or series.stop == FAILED:
            return
        self.taken += new_samples
        if is_speeding_up(series.samples) and self.affordable() >= ENOUGH_SAMPLES:
            # The warm-up was too short, so these samples were part of it.
            warm = len(series.samples) // 2
            series.warmup_s += warm * self.cost_s()
            del series.samples[:warm]
            series.stop, self.width = "", math.inf
            return
        low, high = median_interval(series.samples)
        width = log_half_width(low, high)
        self.rounds_without_gain = 0 if width < 0.9 * self.width else self.rounds_without_gain + 1
        self.width = min(width, self.width)
        # A short kernel's interval can't get narrower than the timer's tick.
        tight = width <= self.policy.tolerance or high - low <= 2.01 * self.resolution_s
        if len(series.samples) >= ENOUGH_SAMPLES and (tight or self.rounds_without_gain >= 2):
            series.stop = "tight" if tight else "stalled"
        else:
            series.stop = "" if self.affordable() else "budget"
