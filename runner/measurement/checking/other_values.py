"""Catches a call that is right only on values like the ones that the case happens to draw."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

from runner.measurement.checking.accuracy import count_not_finite
from runner.measurement.checking.judge import Judge
from runner.measurement.checking.peers import attempt
from runner.measurement.checking.tolerance import FP32
from runner.measurement.checking.watching import Watch, watched
from runner.measurement.device import memory
from runner.measurement.device.identity import synchronize
from runner.measurement.inputs import variants
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.calls import Outcome
from runner.measurement.inputs.sets import InputSet
from runner.workload import Findings, Skip

_KINDS = {
    "larger values": variants.larger,
    "values of the other sign": variants.of_both_signs,
    "negative values": variants.small_and_negative,
}
_KINDS_IN_FP32 = _KINDS | {"values that half types round one way": variants.rounded_one_way}
_ADVICE = "If such values can't occur, list those inputs in the case's `fixed_range`."


def checks_on_other_values(
    judge: Judge, has_rivals: bool
) -> Iterator[Callable[[Caller], Findings]]:
    """Each holds a set of inputs, so they come one at a time."""
    first = judge.sets.first
    if not judge.oracle.has_answers or first.case.check:
        return
    for name, make in first.case.probes.items():
        with judge.sets.workloads_turn():
            probe = variants.probe(first, make)
        yield partial(_check_probe, judge, probe, name)
    kinds = _KINDS_IN_FP32 if judge.grade == FP32 else _KINDS
    for kind, candidates in kinds.items() if has_rivals else ():
        for number, inputs in enumerate(candidates(first)):
            if is_fair(judge, inputs, f"{kind} {number}"):
                yield partial(_check_made_up, judge, inputs, kind)
                if not number:  # All inputs at once, which leaves nothing to try alone.
                    break


def is_fair(judge: Judge, inputs: InputSet, name: str) -> bool:
    """Whether the reference takes these made-up values, and the baseline gets them right."""
    oracle, baseline, device = judge.oracle, judge.baseline, judge.sets.device
    if not judge.on_made_up_values or not (usual := oracle.expected(judge.sets.first)):
        return False

    def answer() -> Outcome:
        with watched(_NoRangeAsserts()) if device.type == "cuda" else nullcontext():
            return oracle.learn(inputs)

    with judge.on_made_up_values():
        expected = attempt(answer, device)
        if not expected or count_not_finite(expected.parts) > count_not_finite(usual.parts):
            return False
        if baseline and not oracle.is_baseline and _fault(judge, baseline, inputs):
            return False
    if baseline:
        judge.record.passes.add(name)
    return name in judge.record.passes


def _check_probe(judge: Judge, inputs: InputSet, name: str, caller: Caller) -> Findings:
    fault = _fault(judge, caller, inputs)
    return Findings(wrong=fault and f"On inputs that test {name}: {fault}")


def _check_made_up(judge: Judge, inputs: InputSet, kind: str, caller: Caller) -> Findings:
    fault = "" if caller is judge.baseline else _fault(judge, caller, inputs)
    return Findings(wrong=fault and f"On {kind}, which the baseline gets right: {fault} {_ADVICE}")


def _fault(judge: Judge, caller: Caller, inputs: InputSet) -> str:
    """Why the call fails on these inputs, be it by raising. Empty if it doesn't."""
    try:
        call = caller.bind(inputs)
        outcome = caller.run(call)
    except Exception as error:
        synchronize(caller.device)
        if memory.is_out_of_memory(error):
            raise
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return judge.verdict(caller, call, outcome).wrong


class _NoRangeAsserts(Watch):
    """On a GPU these check their inputs' range in a way that ends the process's use of the card."""

    _ASSERTING = re.compile(
        r"(binary_cross_entropy|multinomial|poisson|_assert_async)\.|bernoulli_?\.(default|Tensor)"
    )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._ASSERTING.match(func.__name__):
            raise Skip(f"{func} asserts on the range of its inputs")
        return func(*args, **(kwargs or {}))
