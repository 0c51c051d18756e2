"""Whether one row got slower or faster between two runs."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from statistics import fmean, median
from typing import Any

from runner.jitter import DEJITTERED, jitter_margin_s
from runner.report import units
from runner.report.frame import MEDIAN, width_of
from runner.report.paced import Paced, at_one_pace
from runner.statistics import pooled_spread, t_quantile, without_odd

#: How far two runs' times may differ by luck: of one process each, and of any number.
NOISE_FLOOR = {"cuda": 0.02, "cpu": 0.5}
_DRIFT_FLOOR = {"cuda": 0.0, "cpu": math.log1p(0.04)}
#: Half of a false alarm in 100 is spent on each direction, and the threshold removes more.
_CONFIDENCE = 0.995
_MOST_REPEATS = 100
#: A written flush makes a call look at most this much slower.
_FLUSH_BIAS = 1.35


class Verdict(str, Enum):
    SAME = "same"
    SLOWER = "slower"
    FASTER = "faster"
    UNCLEAR = "unclear"
    BROKEN = "broken"
    FIXED = "fixed"
    UNMEASURED = "unmeasured"

    __str__ = str.__str__


@dataclass
class Judgement:
    verdict: Verdict
    old_s: float
    new_s: float
    ratio: float = math.nan
    low: float = math.nan
    high: float = math.nan
    #: Why it is unclear, and what would settle it.
    why: str = ""
    #: What the reader must know about how the ratio and its interval were found.
    methods: set[str] = field(default_factory=set)


@dataclass
class _Estimate:
    """Two times, and what is known of their ratio. Widths are logarithms."""

    old_s: float
    new_s: float
    #: Half of the interval, and what the host's other work adds to it.
    width: float
    load: float
    #: Between processes, and how many of them the side with fewer has.
    spread: float
    processes: int
    methods: set[str] = field(default_factory=set)


def methods_of(judgements: Iterable[Judgement]) -> list[str]:
    return sorted({method for found in judgements for method in found.methods})


def judge(before: Any, after: Any, threshold: float) -> Judgement:
    """Both are rows of a summary."""
    are_ok = [row["status"] == "ok" for row in (before, after)]
    if not all(are_ok):
        changed = Verdict.BROKEN if are_ok[0] else Verdict.FIXED
        verdict = changed if any(are_ok) else Verdict.UNMEASURED
        return Judgement(verdict, before["median_s"], after["median_s"])
    kind = "cpu" if "cpu" in (before["device"], after["device"]) else "cuda"
    limit = math.log1p(threshold)
    found = _estimate(before, after, kind, limit)
    ratio = found.new_s / found.old_s
    change, width = math.log(ratio), found.width + found.load
    # A change must be past the threshold, and its interval must leave out 1.
    needed = max(abs(change), limit)
    verdict = (
        Verdict.SAME if abs(change) <= limit else Verdict.SLOWER if change > 0 else Verdict.FASTER
    )
    why = _other_method(before, after, ratio, verdict)
    if not why and found.width >= needed:
        why = _repeats_to_settle(found.spread, _DRIFT_FLOOR[kind], needed, found.processes)
    if not why and width >= needed:
        why = "the host was busier in one of the runs: measure both again"
    low, high = math.exp(change - width), math.exp(change + width)
    verdict = Verdict.UNCLEAR if why else verdict
    return Judgement(verdict, found.old_s, found.new_s, ratio, low, high, why, found.methods)


def _estimate(before: Any, after: Any, kind: str, limit: float) -> _Estimate:
    if paced := at_one_pace(before, after):
        return _from_paces(paced, limit)
    sides, methods, column = [before, after], set(), "process_medians"
    if _is_dejittered(sides):
        if any(row[DEJITTERED[0]] < row["median_s"] for row in sides):
            methods.add("Calls of several kernels are compared without their launch jitter.")
        sides = [row | dict(zip(MEDIAN, map(row.get, DEJITTERED), strict=True)) for row in sides]
        column = "process_dejittered"
    old, new = (_logs(row, column) for row in sides)
    has_repeats = min(len(old), len(new)) > 1
    found = _with_repeats(sides, old, new, kind) if has_repeats else _without_repeats(sides, kind)
    found.methods |= methods
    return found


def _is_dejittered(sides: list[Any]) -> bool:
    return not any(units.is_blank(row.get(DEJITTERED[0])) for row in sides)


def _from_paces(paced: Paced, limit: float) -> _Estimate:
    old, new = map(fmean, without_odd(paced.old, paced.new))
    width, spread = _between_processes(paced.old, paced.new, new - old, "cpu")
    # The host may have made a change, or hidden one.
    unseen = max(paced.slowed * (new - old >= -limit), paced.sped_up * (new - old <= limit))
    load, processes = math.hypot(width, unseen) - width, min(len(paced.old), len(paced.new))
    method = "CPU times are compared as if the host had kept one speed."
    return _Estimate(math.exp(old), math.exp(new), width, load, spread, processes, {method})


def _with_repeats(sides: list[Any], old: list[float], new: list[float], kind: str) -> _Estimate:
    old_s, new_s = (row["median_s"] for row in sides)
    change = math.log(new_s / old_s)
    load = _change_of_load(sides, change)
    if kind == "cpu":  # Other work only adds time, so a real change moves the minima too.
        low_old, low_new = (median(_logs(row, "process_minima")) for row in sides)
        load = max(load, (change - (low_new - low_old)) * math.copysign(1, change))
    width, spread = _between_processes(old, new, change, kind)
    return _Estimate(old_s, new_s, width, load, spread, min(len(old), len(new)))


def _between_processes(
    old: list[float], new: list[float], change: float, kind: str
) -> tuple[float, float]:
    """Half of the change's interval, and the spread that it comes from."""
    spread, counts = pooled_spread(old, new)
    width = math.hypot(_width(spread, *counts), _DRIFT_FLOOR[kind])
    # More processes must never hide what any two of them would show.
    apart, floor = max(min(new) - max(old), min(old) - max(new)), math.log1p(NOISE_FLOOR[kind])
    return min(width, abs(change) - apart + floor) if apart > floor else width, spread


def _without_repeats(sides: list[Any], kind: str) -> _Estimate:
    old_s, new_s = (row["median_s"] for row in sides)
    change = math.log(new_s / old_s)
    load = _change_of_load(sides, change)
    if kind == "cpu":  # A process that had to share its core shows it in its slower samples.
        slower = sides[change > 0]
        load += math.log(slower["median_s"] / slower["min_s"])
    widths = [*map(width_of, sides), math.log1p(NOISE_FLOOR[kind])]
    methods = {
        f"Intervals include a noise floor of {NOISE_FLOOR[kind]:.0%}; repeats=N measures the noise."
    }
    if not _is_dejittered(sides) and any(map(_gaps_in_time, sides)):
        widths += [jitter_margin_s(_gaps_in_time(row)) / row["median_s"] for row in sides]
        methods.add("Where a run didn't record its launch jitter, they include that too.")
    width = math.hypot(*widths)
    spread = width / 8  # A guess, which repeats replace.
    return _Estimate(old_s, new_s, width, load, spread, 1, methods)


def _change_of_load(sides: list[Any], change: float) -> float:
    """How much of the change the CPU's ruler made too, although its work is fixed."""
    old, new = (row.get("ruler_s") for row in sides)
    if not all(isinstance(seconds, float) and 0 < seconds < math.inf for seconds in (old, new)):
        return 0.0
    return max(0.0, math.log(new / old) * math.copysign(1, change))


def _logs(row: Any, column: str) -> list[float]:
    times = [row["median_s"]] if units.is_blank(row.get(column)) else json.loads(row[column])
    return [math.log(time) for time in times]


def _width(spread: float, old: int, new: int) -> float:
    return t_quantile(old + new - 2, _CONFIDENCE) * spread * math.sqrt(1 / old + 1 / new)


def _repeats_to_settle(spread: float, drift: float, needed: float, taken: int) -> str:
    for count in range(max(taken + 1, 3), _MOST_REPEATS + 1):
        if math.hypot(_width(spread, count, count), drift) < needed:
            return f"repeats={count} should settle it"
    return "no count of repeats will settle it: raise compare's --threshold"


def _other_method(before: Any, after: Any, ratio: float, verdict: Verdict) -> str:
    """Two methods give two answers, so a ratio between them says nothing, unless it is wanted."""
    if _asked(before) != _asked(after):
        return ""
    for name in ("timer", "cache", "regime"):
        if before[name] != after[name]:
            return f"the {name} was {before[name]}, and is {after[name]}"
    flushes = [row.get("cold_method") == "written-flush" for row in (before, after)]
    if flushes[0] != flushes[1]:
        corrected = ratio * _FLUSH_BIAS ** (flushes[0] - flushes[1])
        if verdict == Verdict.SAME or (corrected > 1) != (ratio > 1):
            return "the cache was made cold in another way"
    return ""


def _asked(row: Any) -> tuple[str, ...]:
    """The timer, cache and regime that the job asked for. Older rows only hint at them."""
    if not units.is_blank(row.get("asked")):
        return tuple(row["asked"].split())
    usual = row["timer"] == ("wall" if row["device"] == "cpu" else "kernel")
    is_auto = usual or row["regime"] == "sustained" or "-timer:" in str(row["flags"])
    cache = "cold" if "warm:" in str(row["flags"]) else row["cache"]
    return "auto" if is_auto else row["timer"], cache, row["regime"]


def _gaps_in_time(row: Any) -> int:
    """How many gaps between queued launches one sample includes."""
    launches = 1 if units.is_blank(row["launches"]) else int(row["launches"])
    burst = row["regime"] != "sustained"
    if row["timer"] == "events":
        return launches + 1 if burst else launches
    if row["timer"] == "graph":
        return 2 if row["cache"] == "cold" else 0  # A warm replay holds many calls.
    return launches - 1 if row["timer"] == "kernel" and burst else 0
