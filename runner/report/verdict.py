"""Whether one row got slower or faster between two runs.

There is one rule. A change counts if it is past the threshold, and its interval leaves out 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from statistics import median

from runner.jitter import jitter_margin_s
from runner.report.result import Result
from runner.report.times import Estimate, Times
from runner.statistics import pooled_spread, t_quantile
from runner.store.migrate import COLD_METHOD_BIAS

#: How far two runs' times may differ by luck: of one process each, and of any number.
NOISE_FLOOR = {"cuda": 0.02, "cpu": 0.5}
_DRIFT_FLOOR = {"cuda": 0.0, "cpu": math.log1p(0.05)}
#: A host that adds this much to a time also slows whole runs down, which repeats can't show.
_BUSY = 0.1
#: There, a neighbour on the same core can double all of one process's samples.
_BUSY_FLOOR = 1.0
#: Half of a false alarm in 100 is spent on each direction, and the threshold removes more.
_CONFIDENCE = 0.995
_MOST_REPEATS = 100
_METHOD = ("timer", "cache", "regime", "mode")


class Verdict(str, Enum):
    SAME = "same"
    SLOWER = "slower"
    FASTER = "faster"
    UNCLEAR = "unclear"
    NOT_COMPARABLE = "not comparable"
    BROKEN = "broken"
    FIXED = "fixed"
    UNMEASURED = "unmeasured"

    __str__ = str.__str__


@dataclass
class Judgement:
    verdict: Verdict
    #: Of the two rows' times, new over old, and its interval.
    ratio: float = math.nan
    low: float = math.nan
    high: float = math.nan
    #: Why it is unclear or not comparable, and what would settle it.
    why: str = ""
    #: What the reader must know about how the interval was found.
    methods: set[str] = field(default_factory=set)


def methods_of(judgements: Iterable[Judgement]) -> list[str]:
    return sorted({method for found in judgements for method in found.methods})


def judge(before: Result, after: Result, threshold: float) -> Judgement:
    if not (before.is_ranked and after.is_ranked and before.times and after.times):
        if before.is_ranked:
            return Judgement(Verdict.BROKEN)
        return Judgement(Verdict.FIXED if after.is_ranked else Verdict.UNMEASURED)
    if why := _other_method(before, after):
        return Judgement(Verdict.NOT_COMPARABLE, after.median_s / before.median_s, why=why)
    kind = "cpu" if "cpu" in (before.row.device, after.row.device) else "cuda"
    old, new, methods, jitter = before.times.time, after.times.time, set(), 0.0
    shown = math.log(new.median_s / old.median_s)
    if before.times.dejittered and after.times.dejittered:
        old, new = before.times.dejittered, after.times.dejittered
        if old.median_s < before.median_s or new.median_s < after.median_s:
            methods.add("Calls of several kernels are judged without their launch jitter.")
    elif jitter := math.hypot(*(jitter_margin_s(_gaps(r)) / r.median_s for r in (before, after))):
        methods.add("Where a run didn't record its launch jitter, intervals allow for it.")
    change, limit = math.log(new.median_s / old.median_s), math.log1p(threshold)

    processes = min(len(old.processes), len(new.processes))
    if processes > 1:
        width, spread = _between_processes(old, new, kind)
    else:
        width = math.hypot(old.width, new.width, math.log1p(NOISE_FLOOR[kind]), jitter)
        spread = width / 8  # A guess, which repeats replace.
        floor = f"{NOISE_FLOOR[kind]:.0%}"
        methods.add(f"Intervals include a noise floor of {floor}; repeats=N measures the noise.")
    load = max(map(_made_by_the_host, (before.times, after.times))) if kind == "cpu" else 0.0
    if load > _BUSY:
        width = max(width, math.log1p(NOISE_FLOOR[kind] if processes > 1 else _BUSY_FLOOR))

    verdict, needed = Verdict.SAME, max(abs(change), limit)
    if abs(change) > limit:
        verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
    why = _other_cold_method(before, after, change, verdict)
    if not why and width >= needed and load <= _BUSY:
        why = _repeats_to_settle(spread, _DRIFT_FLOOR[kind], needed, processes)
    if not why and width + load >= needed:
        why = "other work on the host moves the time that much: measure on a quieter one"
    if not why and verdict != Verdict.SAME and shown * change <= 0:
        why = "launch jitter hides a change in the kernels: measure both with more repeats"
    low, high = min(change - width - load, shown), max(change + width + load, shown)
    ratios = after.median_s / before.median_s, math.exp(low), math.exp(high)
    return Judgement(Verdict.UNCLEAR if why else verdict, *ratios, why, methods)


def _between_processes(before: Estimate, after: Estimate, kind: str) -> tuple[float, float]:
    """Half of the change's interval, and the spread that it comes from. Both are logarithms."""
    old, new = ([math.log(time) for time in side.processes] for side in (before, after))
    spread, counts = pooled_spread(old, new)
    width = math.hypot(_width(spread, *counts), _DRIFT_FLOOR[kind])
    # More processes must never hide what any two of them would show.
    apart, floor = max(min(new) - max(old), min(old) - max(new)), math.log1p(NOISE_FLOOR[kind])
    if apart > floor:
        width = min(width, abs(math.log(after.median_s / before.median_s)) - apart + floor)
    return width, spread


def _width(spread: float, old: int, new: int) -> float:
    return t_quantile(old + new - 2, _CONFIDENCE) * spread * math.sqrt(1 / old + 1 / new)


def _made_by_the_host(times: Times) -> float:
    """Other work only adds time, so it may have made all that lies above the fastest sample."""
    undisturbed_s = min(median(each) for each in (times.minima, times.own) if each)
    return math.log(times.time.median_s / undisturbed_s)


def _repeats_to_settle(spread: float, drift: float, needed: float, taken: int) -> str:
    for count in range(max(taken + 1, 3), _MOST_REPEATS + 1):
        if math.hypot(_width(spread, count, count), drift) < needed:
            return f"repeats={count} should settle it"
    return "no count of repeats will settle it: raise compare's --threshold"


def _other_method(before: Result, after: Result) -> str:
    """Two methods give two answers, so their ratio says nothing about the code."""
    pairs = ((name, getattr(before.row, name), getattr(after.row, name)) for name in _METHOD)
    return "; ".join(
        f"the {name} was {old}, and is {new}" for name, old, new in pairs if old != new
    )


def _other_cold_method(before: Result, after: Result, change: float, verdict: Verdict) -> str:
    old_bias, new_bias = (COLD_METHOD_BIAS.get(r.row.cold_method, 1.0) for r in (before, after))
    corrected = change + math.log(old_bias / new_bias)
    if old_bias != new_bias and (verdict == Verdict.SAME or corrected * change <= 0):
        return "the cache was made cold in another way"
    return ""


def _gaps(result: Result) -> int:
    """How many gaps between queued launches one sample includes."""
    row = result.row
    launches, is_burst = sum(row.kernels.values()) or 1, row.regime != "sustained"
    if row.timer == "events":
        return launches + 1 if is_burst else launches
    if row.timer == "graph":
        return 2 if row.cache == "cold" else 0  # A warm replay holds many calls.
    return launches - 1 if row.timer == "kernel" and is_burst else 0
