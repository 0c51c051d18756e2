"""Iteration policies: how long to warm up, and when to stop sampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from statistics import median
from time import perf_counter

from runner.config.schema import IterationsConfig
from runner.measurement.subject import Subject
from runner.measurement.timers import Timer, rest
from runner.statistics import drift, log_half_width, median_interval

#: A change between the halves of a series that means it isn't steady.
DRIFT = 0.02
ENOUGH_SAMPLES = 20

_SHORTEST_WARMUP_S = 0.015
# A card's clock wanders over tens of milliseconds, which a shorter round can't see: its interval
# would be tight, yet differ from run to run.
_FIRST_ROUND_S = 0.04
_LONGEST_ROUND = 500
_SUSTAINED_BATCH_S = 0.02


def warm_up(subject: Subject, iterations: IterationsConfig) -> None:
    start, earlier = perf_counter(), len(subject.observations)

    def call() -> None:
        rest(subject)
        subject.observe()

    if iterations.warmup is not None:
        for _ in range(iterations.warmup):
            call()
    else:
        budget_s = (iterations.seconds or 0) / 4
        while perf_counter() - start + subject.typical.wall_s < budget_s:
            call()
            if perf_counter() - start >= _SHORTEST_WARMUP_S and _is_steady(subject, earlier):
                break
    subject.warmup_s += perf_counter() - start


def _is_steady(subject: Subject, earlier: int) -> bool:
    recent = [observation.wall_s for observation in subject.observations[earlier:][-60:]]
    return len(recent) >= 3 and not _is_speeding_up(recent)


def _is_speeding_up(times: Sequence[float]) -> bool:
    """Between the halves, or just now, which the halves can't show yet."""
    return drift(times) < -DRIFT or max(times[-5:]) < (1 - DRIFT) * median(times)


def interleave(counts: dict[Subject, int]) -> list[Subject]:
    """A, B, B, A, ...: neither rival always follows the other, or runs later on average."""
    turns = []
    for index in range(max(counts.values())):
        rivals = [subject for subject, count in counts.items() if index < count]
        turns += rivals[::-1] if index % 2 else rivals
    return turns


def _take(timer: Timer, counts: dict[Subject, int]) -> None:
    turns = interleave(counts)
    for subject, sample in zip(turns, timer.burst(turns), strict=True):
        subject.samples.append(sample)


def sample_fixed(timer: Timer, subjects: Sequence[Subject], count: int) -> None:
    for taken in range(0, count, _LONGEST_ROUND):
        _take(timer, dict.fromkeys(subjects, min(_LONGEST_ROUND, count - taken)))
    for subject in subjects:
        subject.stop = "count"


def sample_adaptively(
    timer: Timer, subjects: Sequence[Subject], budget_s: float, tolerance: float
) -> None:
    """Sample in rounds that double. All rivals stay in while any needs more and they have time."""
    rules = {subject: _StoppingRule(subject, timer, budget_s, tolerance) for subject in subjects}
    slowest_s = max(rule.cost_s() for rule in rules.values())
    count = min(max(round(_FIRST_ROUND_S / slowest_s), ENOUGH_SAMPLES), 100)
    while not all(subject.stop for subject in subjects):
        counts = {subject: min(count, rule.affordable()) for subject, rule in rules.items()}
        _take(timer, counts)
        for subject, rule in rules.items():
            rule.judge(counts[subject])
        count = min(max(len(subject.samples) for subject in subjects), _LONGEST_ROUND)


class _StoppingRule:
    def __init__(self, subject: Subject, timer: Timer, budget_s: float, tolerance: float) -> None:
        self.subject, self.timer = subject, timer
        self.budget_s, self.tolerance = budget_s, tolerance
        self.taken = 0
        self.width = math.inf
        self.rounds_without_gain = 0
        self.probing_cost_s, subject.spent_s = subject.spent_s / 3, 0.0

    def cost_s(self) -> float:
        if self.taken:
            return self.subject.spent_s / self.taken
        return max(self.probing_cost_s, self.subject.typical.wall_s)

    def affordable(self) -> int:
        count = max(int((self.budget_s - self.subject.spent_s) / self.cost_s()), 0)
        fewest = 3 if self.cost_s() < max(self.budget_s, 1.0) else 1
        return max(count, fewest - len(self.subject.samples))

    def judge(self, new_samples: int) -> None:
        if not new_samples:
            return
        subject = self.subject
        self.taken += new_samples
        if _is_speeding_up(subject.samples) and self.affordable() >= ENOUGH_SAMPLES:
            # The warm-up was too short, so these samples were part of it.
            warm = len(subject.samples) // 2
            subject.warmup_s += warm * self.cost_s()
            del subject.samples[:warm], subject.dejittered[:warm]
            subject.stop, self.width = "", math.inf
            return
        low, high = median_interval(subject.samples)
        width = log_half_width(low, high)
        self.rounds_without_gain = 0 if width < 0.9 * self.width else self.rounds_without_gain + 1
        self.width = min(width, self.width)
        # A short kernel's interval can't get narrower than the timer's tick.
        tight = width <= self.tolerance or high - low <= 2.01 * self.timer.resolution_s
        if len(subject.samples) >= ENOUGH_SAMPLES and (tight or self.rounds_without_gain >= 2):
            subject.stop = "tight" if tight else "stalled"
        else:
            subject.stop = "" if self.affordable() else "budget"


def sample_sustained(
    timer: Timer,
    subjects: Sequence[Subject],
    seconds: float,
    watch: Callable[[Subject], AbstractContextManager[object]],
) -> None:
    """Keep each rival under load for `seconds`, in two halves that are interleaved."""
    slices = 2 if len(subjects) > 1 else 1
    call_s = {}
    for subject in subjects:
        subject.take_turn()
        start, wall_s = perf_counter(), subject.typical.wall_s
        call_s[subject] = wall_s
        if calls := int(0.05 * seconds / wall_s):
            samples = timer.sustain(subject, calls, 2)
            # The kernel timer leaves out the host's share, which still sets the pace.
            host_s = subject.typical.host_s if timer.name == "kernel" else 0.0
            call_s[subject] = max(median(samples), host_s)
        subject.warmup_s += perf_counter() - start
    for subject in interleave(dict.fromkeys(subjects, slices)):
        subject.take_turn()
        batch = math.ceil(min(_SUSTAINED_BATCH_S, seconds / 40) / call_s[subject])
        batches = max(round(seconds / slices / (batch * call_s[subject])), 1)
        with watch(subject):
            subject.samples += timer.sustain(subject, batch, batches)
        subject.stop = "seconds"
