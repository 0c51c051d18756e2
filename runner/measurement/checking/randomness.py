"""Tells a call that draws other random numbers than the reference from one that is wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean, pstdev

from runner.measurement.checking.accuracy import distance, unlike
from runner.measurement.checking.matching import Pair
from runner.measurement.checking.oracle import Oracle
from runner.measurement.inputs.calls import Outcome
from runner.measurement.inputs.sets import InputSet

OTHER_NUMBERS = (
    "It draws other random numbers than the reference does from the same seed, so their outputs "
    "can't be compared. Give the case a `check` of what must hold for any draw."
)
_OTHER_DRAWS = 6


def is_another_draw(
    oracle: Oracle, inputs: InputSet, got: Outcome, pairs_of: Callable[[Outcome], list[Pair]]
) -> bool:
    """Whether it is as far from the reference as that is from itself under other seeds."""

    def apart(outcome: Outcome) -> float:
        pairs = (pair for pair in pairs_of(outcome) if pair.kind != "gradient")
        found = [None if unlike(p.got, p.expected) else distance(p.got, p.expected) for p in pairs]
        are_numbers = all(each and not each.not_finite for each in found)
        return sum(each.error for each in found if each) if are_numbers else float("inf")

    seeds = range(inputs.seed + 1, inputs.seed + 1 + _OTHER_DRAWS)
    usual = [apart(oracle.run(replace(inputs, seed=seed))) for seed in seeds]
    middle = fmean(usual)
    return 0 < middle < float("inf") and abs(apart(got) - middle) <= 0.05 * middle + 6 * pstdev(
        usual
    )
