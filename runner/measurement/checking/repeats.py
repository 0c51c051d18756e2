"""Catches a race, and work that isn't done when the call returns."""

from __future__ import annotations

import torch

from runner.measurement.checking.judge import Judge
from runner.measurement.device import memory
from runner.measurement.device.identity import gpu_uuid
from runner.measurement.device.nvml import sensors_of
from runner.measurement.device.spin import rest
from runner.measurement.inputs import trees
from runner.measurement.inputs.caller import SLOW_CALL_S, Caller
from runner.measurement.inputs.calls import Outcome
from runner.workload import Findings

#: A race that spoils one call in ten escapes this many once in a thousand times.
_RUNS = 64
#: Calls of 100 ms get all runs, also where other work more than doubles their time.
_LONGEST_CALL_S, _LONGEST_ON_A_SHARED_GPU_S = 0.25, 3.0
_BUDGET_OF_LONGER_CALLS_S = 2.0
_BACK_TO_BACK = 16


def count_of_runs(call_s: float, device: torch.device) -> int:
    if call_s <= _LONGEST_CALL_S:
        return _RUNS
    sensors = sensors_of(gpu_uuid(device))
    if sensors and (sensors.process_count() or 0) > 1 and call_s <= _LONGEST_ON_A_SHARED_GPU_S:
        return _RUNS
    return int(_BUDGET_OF_LONGER_CALLS_S / call_s) if call_s < SLOW_CALL_S else 0


def check_repeats(judge: Judge, caller: Caller, right: Outcome, call_s: float) -> Findings:
    """`right` is an outcome on the first set that has passed."""
    call, left = caller.first_call(), count_of_runs(call_s, caller.device)
    at_once = min(max(memory.spare(caller.device) // max(right.nbytes, 1), 1), _BACK_TO_BACK)
    known = _bits(right)
    while left > 0:
        with caller.running() as outcomes:
            for _ in range(min(at_once, left)):
                rest(call_s, caller.device)
                outcomes.append(call.keep(call.once()))
        left -= len(outcomes)
        for outcome in outcomes:
            is_alike = (outcome.classes, outcome.aliases) == (right.classes, right.aliases)
            if is_alike and _are_equal(_bits(outcome), known):
                continue
            if wrong := judge.verdict(caller, call, outcome).wrong:
                return Findings(wrong=f"Run again on the same inputs: {wrong}")
    return Findings(wrong=call.damage())


def _bits(outcome: Outcome) -> list[tuple[torch.dtype, torch.Tensor]]:
    """Empty if it holds anything but dense tensors, which only the judge can compare."""
    values = [
        v for _, v in trees.walk(outcome.parts) if v is not None and trees.children(v) is None
    ]
    if not all(isinstance(value, torch.Tensor) and trees.is_dense(value) for value in values):
        return []
    return [(value.dtype, trees.bits(value)) for value in values]


def _are_equal(
    ours: list[tuple[torch.dtype, torch.Tensor]], theirs: list[tuple[torch.dtype, torch.Tensor]]
) -> bool:
    return 0 < len(ours) == len(theirs) and all(
        (kind, a.device) == (other_kind, b.device) and torch.equal(a, b)
        for (kind, a), (other_kind, b) in zip(ours, theirs, strict=True)
    )
