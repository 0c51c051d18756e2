"""One case, from its entrants to their results. Start reading here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from runner.measurement.checking.judge import Judge
from runner.measurement.checking.oracle import Oracle
from runner.measurement.checking.values import BaselineRecord
from runner.measurement.describing import decide, describe
from runner.measurement.entrants import Dropouts, Entrant, Result
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.sets import InputSets
from runner.measurement.isolation.scope import NO_SCOPE, Scope
from runner.measurement.proving import prove
from runner.measurement.timed_calls import sample, warm_up

#: About how much of a slow case's work is done after each step.
_BOUND, _PROVED, _SAMPLED = 0.15, 0.75, 0.98
_USUAL_CHECKS = 2


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What the job adds to a case."""

    #: How the baseline did, if it has run before.
    baseline_record: BaselineRecord = field(default_factory=BaselineRecord)
    #: Surrounds the reference's runs on values that the runner made up. None forbids them.
    on_made_up_values: Scope | None = NO_SCOPE
    with_trace: bool = False
    #: Is told what share of the case's work is done.
    advance: Callable[[float], None] = lambda share: None


def measure_case(
    sets: InputSets, entrants: Sequence[Entrant], conditions: Conditions
) -> dict[Entrant, Result]:
    """The baseline, if it takes part, is the first. Raises CaseFailed if the workload fails."""
    baseline, dropouts = next((each for each in entrants if each.is_baseline), None), Dropouts()

    # Bind: find out what a right call does, and give each entrant the means to make calls.
    oracle = Oracle(sets, (baseline.bind, baseline.in_its_scope) if baseline else None)
    callers = {e: Caller(e.bind, e.scope, sets, oracle.effects, e.is_function) for e in entrants}
    witness = callers[baseline] if baseline else None
    judge = Judge(oracle, witness, conditions.baseline_record, conditions.on_made_up_values)
    conditions.advance(_BOUND)

    try:
        proofs = prove(judge, callers, dropouts, _progress(conditions, len(entrants)))
        subjects = dropouts.each(warm_up, proofs)
        timed = sample(judge, proofs, subjects, dropouts)
        conditions.advance(_SAMPLED)
        described = dropouts.each(partial(describe, with_trace=conditions.with_trace), timed)
        return dropouts.each(partial(decide, judge), described) | dropouts.results
    finally:
        for caller in callers.values():
            caller.close()


def _progress(conditions: Conditions, entrants: int) -> Callable[[], None]:
    """What to call after each check of an entrant."""
    shares = (min(done / (_USUAL_CHECKS * entrants), 1) for done in count(1))
    return lambda: conditions.advance(_BOUND + next(shares) * (_PROVED - _BOUND))
