"""Runs a call until its time is steady."""

from __future__ import annotations

from dataclasses import replace
from statistics import median
from time import perf_counter

from runner.measurement.device.spin import rest
from runner.measurement.inputs.caller import Observation, observe
from runner.measurement.timing.subject import Subject
from runner.policies import is_speeding_up

_SHORTEST_WARMUP_S = 0.015
_RECENT = 15


def warmed_up(subject: Subject) -> Subject:
    calls, budget_s = subject.method.policy.warm_up()
    latest_s, seen = subject.typical.wall_s, list[Observation]()
    if subject.needs_new_inputs or not (calls or budget_s > latest_s):
        return subject
    call, start = subject.rehearsal(), perf_counter()

    def wants_more() -> bool:
        elapsed_s = perf_counter() - start
        is_long = len(seen) >= (3 if elapsed_s >= _SHORTEST_WARMUP_S else 30)
        is_steady = is_long and not is_speeding_up([each.wall_s for each in seen[-60:]])
        return elapsed_s + latest_s < budget_s and not is_steady

    with subject.scope():
        while len(seen) < calls or wants_more():
            rest(latest_s, subject.device)
            seen.append(observe(call, subject.device)[1])
            latest_s = seen[-1].wall_s
    warmup_s = subject.warmup_s + perf_counter() - start
    return replace(subject, typical=typical_of(seen or [subject.typical]), warmup_s=warmup_s)


def typical_of(seen: list[Observation]) -> Observation:
    """Of the latest runs. Noise only adds to the last of the three times, so its least counts."""
    host_s, wall_s, stray_s = zip(*seen[-_RECENT:], strict=True)
    return Observation(median(host_s), median(wall_s), min(stray_s))
