"""The checks on the job's own set of inputs, and what those first calls show of their cost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from runner.measurement.checking.allocations import check_allocations
from runner.measurement.checking.judge import Judge
from runner.measurement.checking.repeats import check_repeats
from runner.measurement.device import memory
from runner.measurement.inputs import trees
from runner.measurement.inputs.caller import SLOW_CALL_S, Caller, Observation, observe
from runner.measurement.inputs.calls import BoundCall, Outcome
from runner.workload import Findings


@dataclass(frozen=True)
class FirstCalls:
    finding: Findings
    first_call_s: float
    #: Of the latest run.
    observation: Observation
    #: Of the bytes that a call reads and writes.
    written_share: float
    outcome_bytes: int
    #: What a run needs beyond its inputs. Zero where that isn't known.
    working_bytes: int
    #: The time of the runs after the first, which warm it up too.
    warmup_s: float = 0.0


def check_first_call(judge: Judge, caller: Caller) -> tuple[FirstCalls, Outcome]:
    call, oracle = caller.first_call(), judge.oracle
    outcome, seen, working_bytes = _observed(caller, call)
    has_run = oracle.is_baseline and caller is judge.baseline and oracle.first_run
    first_call_s = (has_run or seen).wall_s
    written = _written_bytes(call, outcome)
    share = written / max(written + call.copy.nbytes + call.constant.nbytes, 1)
    found = judge.verdict(caller, call, outcome)
    return FirstCalls(found, first_call_s, seen, share, outcome.nbytes, working_bytes), outcome


def check_first_calls(judge: Judge, caller: Caller) -> FirstCalls:
    first, right = check_first_call(judge, caller)
    if first.finding.wrong or caller.first_call().call.samples is not None:
        return first
    start = perf_counter()
    _, seen, working_bytes = _observed(caller, caller.first_call())
    wrong = check_repeats(judge, caller, right, min(seen.wall_s, first.observation.wall_s)).wrong
    del right
    if not wrong and seen.wall_s < SLOW_CALL_S:
        wrong = check_allocations(judge, caller).wrong
    return replace(
        first,
        finding=replace(first.finding, wrong=wrong),
        observation=seen,
        working_bytes=working_bytes,
        warmup_s=perf_counter() - start,
    )


def _observed(caller: Caller, call: BoundCall) -> tuple[Outcome, Observation, int]:
    before, noted = memory.in_use(caller.device), list[tuple[Observation, int]]()

    def run() -> Any:
        memory.reset_peak(caller.device)
        returned, seen = observe(call, caller.device)
        noted.append((seen, memory.peak(caller.device)))
        return returned

    outcome, ((seen, peak),) = caller.run(call, run), noted
    return outcome, seen, peak and max(peak - before, 1)


def _written_bytes(call: BoundCall, outcome: Outcome) -> int:
    before = [call.inputs.varying.inputs[key] for key in outcome.updated]
    pairs = zip(trees.dense_tensors(outcome.updated), trees.dense_tensors(before), strict=False)
    return trees.total_bytes([outcome.output, outcome.gradients]) + sum(
        int((trees.bits(now) != trees.bits(then)).sum()) * now.itemsize
        for now, then in pairs
        if now.shape == then.shape and now.dtype == then.dtype
    )
