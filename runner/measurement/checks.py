"""The untimed checks before and after a trial's samples."""

from __future__ import annotations

import logging
import sys
from contextlib import nullcontext
from time import perf_counter

import torch

from runner.measurement import memory, trees
from runner.measurement.accuracy import check_finite
from runner.measurement.calls import BoundCall, Outcome
from runner.measurement.device import synchronize
from runner.measurement.guarded import GuardedAllocations
from runner.measurement.inputs import InputSet
from runner.measurement.judge import Verdict
from runner.measurement.scope import Wrong
from runner.measurement.supply import CheckedSupply
from runner.measurement.timers import rest
from runner.measurement.trial import Trial

log = logging.getLogger(__name__)

#: Runs in a row that are all verified.
_FEWEST_REPEATS, _MOST_REPEATS = 10, 64
#: What the calls past the fewest may take at their best, and what all the runs may really take.
_CALLS_S, _REPEATS_S = 0.25, 2.0


def observed(supply: CheckedSupply, trial: Trial, call: BoundCall) -> tuple[Outcome, int]:
    """A synchronized run's outcome, and the memory that it needed, where that is known."""
    before, peaks = memory.in_use(trial.device), []

    def run() -> object:
        memory.reset_peak(trial.device)
        returned = trial.observe(call)
        peaks.append(memory.peak(trial.device))
        return returned

    return supply.run(trial, call, run), peaks[0] and max(peaks[0] - before, 1)


def first_verdict(
    supply: CheckedSupply, trial: Trial, call: BoundCall, outcome: Outcome, is_baseline: bool
) -> Verdict:
    if is_baseline:
        supply.judge.types |= {tensor.dtype for tensor in trees.tensors_in(outcome.output)}
    before = [call.inputs.varying.inputs[key] for key in outcome.updated]
    changed = zip(trees.dense_tensors(outcome.updated), trees.dense_tensors(before), strict=False)
    written = trees.total_bytes([outcome.output, outcome.gradients]) + sum(
        int((trees.bits(now) != trees.bits(then)).sum()) * now.itemsize
        for now, then in changed
        if now.shape == then.shape
    )
    trial.written_share = written / max(written + call.copy.nbytes + call.constant.nbytes, 1)
    supply.accounts[trial].outcome_bytes = outcome.nbytes
    return supply.verdict(trial, call, outcome)


def check_repeats(supply: CheckedSupply, trial: Trial, call: BoundCall, right: Outcome) -> None:
    """Catch a race, and work that isn't done when the call returns. This warms up too."""
    start = perf_counter()
    # By the clock alone, a busy machine would get few runs, and that is where races show.
    fastest_s = min(seen.wall_s for seen in trial.observations)
    for count in range(_MOST_REPEATS):
        began, is_enough = perf_counter(), count >= max(_FEWEST_REPEATS, _CALLS_S / fastest_s)
        if is_enough or began - start > _REPEATS_S:
            break
        rest(trial)
        outcome = supply.run(trial, call)
        is_same = (outcome.classes, outcome.aliases) == (right.classes, right.aliases)
        is_same = is_same and _same_values(outcome, right)
        if not is_same and (wrong := supply.verdict(trial, call, outcome).findings.wrong):
            raise Wrong(f"Run again on the same inputs: {wrong}")
        fastest_s = min(fastest_s, perf_counter() - began)
    if damage := call.damage():
        raise Wrong(damage)
    trial.series.warmup_s += perf_counter() - start


def _same_values(one: Outcome, other: Outcome) -> bool:
    ours, theirs = trees.dense_tensors(one.parts), trees.dense_tensors(other.parts)
    return 0 < len(ours) == len(theirs) and all(
        (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(trees.bits(a), trees.bits(b))
        for a, b in zip(ours, theirs, strict=True)
    )


def check_allocations(supply: CheckedSupply, trial: Trial, call: BoundCall) -> None:
    """Catch a write just outside a tensor that the call allocates, or a part never written."""
    guard = GuardedAllocations()
    # torch.compile can't work under a dispatch mode, and must not conclude that it never will.
    compiles = "torch._dynamo" in sys.modules
    try:
        with torch.compiler.set_stance("force_eager") if compiles else nullcontext(), guard:
            outcome = supply.run(trial, call)
    except Exception as error:
        synchronize(trial.device)
        log.warning("Its own allocations are unchecked, as it fails with them guarded: %r", error)
        return
    if guard.overrun():
        raise Wrong("The call wrote just outside a tensor that it allocated.")
    if check_finite(outcome.parts).wrong and (
        wrong := supply.verdict(trial, call, outcome).findings.wrong
    ):
        raise Wrong(wrong)


def enlarged(supply: CheckedSupply) -> InputSet | None:
    """Inputs with larger values, if there are any that the reference takes."""
    try:
        if inputs := supply.sets.enlarged():
            inputs.expected = supply.judge.run_reference(inputs)
    except Exception as error:
        synchronize(supply.device)
        log.warning("Larger values are unchecked, as the reference fails on them: %r", error)
        return None
    return inputs


def fault_on(supply: CheckedSupply, trial: Trial, inputs: InputSet) -> str:
    """Why the trial fails on these inputs, be it by raising. Empty if it doesn't."""
    try:
        call = supply.rebind(trial, inputs)
        return supply.verdict(trial, call, supply.run(trial, call)).findings.wrong
    except Exception as error:
        synchronize(trial.device)
        return f"{type(error).__name__}: {error}".splitlines()[0]
    finally:
        supply.free(trial, supply.accounts[trial].latest)
