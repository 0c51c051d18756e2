"""Catches a stale answer when memory is reused with new values, and work that `bind` did."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.measurement.checking.judge import Judge
from runner.measurement.checking.other_values import is_fair
from runner.measurement.checking.study import are_alike, own_pairs
from runner.measurement.checking.watching import Watch, watched
from runner.measurement.inputs import trees, variants
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.calls import Outcome
from runner.measurement.inputs.sets import InputSet
from runner.workload import Findings

_STALE = "With new values in the same memory, as in a model: {}"
_WORK_IN_BIND = (
    "Its call doesn't follow new values in its inputs, so `bind` did part of the work, untimed. "
    "Move that into the call, or list those inputs in the case's `constant`."
)
_ONE_SET = (
    "Nothing shows that the call computes its answer each time, as {}. "
    "Draw the inputs from torch's generator, in the same shapes."
)
_BLIND_CHECK = (
    "The case's `check` also accepts the answer for other inputs, so nothing shows that the call "
    "reads them. Make it depend on the inputs, or give the case a `reference`."
)
#: Fewer can suit other inputs by chance.
_FEWEST_VALUES = 64


class Twin(NamedTuple):
    """A set that fits into the first one's memory, and has another answer."""

    inputs: InputSet
    #: Gives further sets that no call has seen.
    draw: Callable[[], InputSet]


def find_twin(judge: Judge) -> Twin | None:
    sets, first, second = judge.sets, judge.sets.first, judge.sets.second
    if not first.varying.tensors:
        return None
    if second is not first and first.differs_only_in_memory(second):
        return Twin(second, sets.next)
    for make in () if first.case.check else variants.WITHIN_RANGE:
        more = filter(None, map(partial(make, first), count(first.seed + 2)))
        twin = make(first, first.seed + 1)
        if twin and is_fair(judge, twin, make.__name__) and not _has_firsts_answer(judge, twin):
            return Twin(twin, more.__next__)
    return None


def _has_firsts_answer(judge: Judge, twin: InputSet) -> bool:
    ours, theirs = (own_pairs(judge.oracle, inputs) for inputs in (judge.sets.first, twin))
    return are_alike(ours, theirs, twin, judge.grade, judge.study.masks)


def check_reuse(judge: Judge, twin: Twin | None, caller: Caller) -> Findings:
    sets, call = judge.sets, caller.first_call()
    if not twin:
        return _without_twin(judge, caller)
    if judge.oracle.is_baseline and caller is judge.baseline:
        return Findings()
    if not call.kept:
        caller.run(call)
    # New tensors at the old addresses, as an allocator hands them out.
    call = caller.bind(twin.inputs, twin.inputs.varying.copy(into=call.copy))
    outcome = caller.run(call)
    if (found := judge.verdict(caller, call, outcome)).wrong:
        return Findings(wrong=_STALE.format(found.wrong))
    doubt = found.doubt or _blind_check(judge, outcome)
    del outcome
    # New values in the old tensors, as a graph's static inputs get them.
    if call.call.samples is not None:  # Only a protocol's first output counts.
        call = caller.bind(twin.inputs, call.copy)
    call.refill(sets.first)
    if not (wrong := judge.verdict(caller, call, caller.run(call)).wrong):
        return Findings(doubt=doubt)
    if caller.is_function:
        return Findings(wrong=_STALE.format(wrong))
    return Findings(doubt=doubt if _only_lays_out(judge, twin, caller) else _WORK_IN_BIND)


def _without_twin(judge: Judge, caller: Caller) -> Findings:
    sets = judge.sets
    # Without tensors, a `check` is all that a workload can vouch with.
    if sets.fixed and (sets.has_tensors or not sets.first.case.check):
        return Findings(doubt=_ONE_SET.format(sets.fixed))
    if sets.first.varying.tensors and not caller.is_function:
        cause = "no other values fit its inputs, so `bind` may have done the work"
        return Findings(doubt=_ONE_SET.format(cause))
    return Findings()


def _blind_check(judge: Judge, of_twin: Outcome) -> str:
    first = judge.sets.first
    values = sum(tensor.numel() for tensor in trees.tensors_in(of_twin.output))
    if not first.case.check or values < _FEWEST_VALUES:
        return ""
    return "" if first.case.check(of_twin.output).wrong else _BLIND_CHECK


def _only_lays_out(judge: Judge, twin: Twin, caller: Caller) -> bool:
    """Whether the call is right on new values once the copies that `bind` made are made again."""
    copy = twin.inputs.varying.copy()
    with watched(moves := _Moves()):
        call = caller.bind(twin.inputs, copy)
    call.refill(judge.sets.first)
    made = moves.replay()
    outcome = caller.run(call)
    # Where the answer is one of those copies, laying out was the work.
    is_answer = any(
        tensor.numel() == result.numel()
        and torch.equal(tensor.flatten().to(result), result.flatten())
        for tensor in made
        for result in trees.dense_tensors(outcome.output)
    )
    return not (is_answer or judge.verdict(caller, call, outcome).wrong)


class _Moves(Watch):
    """Records the operators that only put values in other places."""

    _NAMES = ("clone", "copy_", "constant_pad_nd", "cat", "stack", "index", "index_select", "flip")

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, Any, Any, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.__name__.partition(".")[0]
        if name in (*self._NAMES, "_to_copy"):
            sources = trees.tensors_in(args[1] if name == "copy_" else args[0])
            if all((s.dtype, s.device) == (result.dtype, result.device) for s in sources):
                self.steps.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self) -> list[Tensor]:
        return [result.copy_(func(*args, **kwargs)) for func, args, kwargs, result in self.steps]
