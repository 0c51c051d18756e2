"""The steps before the timing: bind each entrant, and run every check that needs no samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from runner.measurement.checking.first_calls import FirstCalls, check_first_call, check_first_calls
from runner.measurement.checking.judge import Judge
from runner.measurement.checking.oracle import GIVE_A_REFERENCE, NO_REFERENCE
from runner.measurement.checking.other_values import checks_on_other_values
from runner.measurement.checking.reuse import Twin, check_reuse, find_twin
from runner.measurement.device import memory
from runner.measurement.entrants import Dropouts, Entrant, passed
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.sets import InputSet
from runner.workload import Findings

#: Takes a row's caller, and says what it finds.
Check = Callable[[Caller], Findings]


@dataclass(frozen=True)
class Proof:
    """An entrant that has passed, and what its first calls showed."""

    caller: Caller
    first: FirstCalls
    emulated: bool
    #: The count of samples that its own protocol asks for.
    protocol: int | None
    #: The memory of its inputs, and what `bind` took.
    input_bytes: int
    bind_bytes: int
    bind_stages_s: Mapping[str, list[float]]
    #: Of the implementation's own checks.
    own: Findings
    doubt: str = ""
    #: Gives sets that no call has seen, if there are any.
    draw: Callable[[], InputSet] | None = None

    @property
    def findings(self) -> tuple[Findings, ...]:
        return self.first.finding, self.own

    @property
    def call_bytes(self) -> int:
        """What a call that is prepared ahead takes, with its set and its outcome."""
        varying = self.caller.sets.first.varying.nbytes
        return 2 * varying + self.bind_bytes + self.first.outcome_bytes


def further_checks(judge: Judge, twin: Twin | None, has_rivals: bool) -> Iterator[Check]:
    """Those that follow the first calls. Each is run on all rows before the next is asked for."""
    yield partial(check_reuse, judge, twin)
    del twin
    yield from checks_on_other_values(judge, has_rivals)


def prove(
    judge: Judge,
    callers: Mapping[Entrant, Caller],
    dropouts: Dropouts,
    advance: Callable[[], None],
) -> dict[Entrant, Proof]:
    """The baseline comes first among the callers. `advance` is told of each check that is done."""
    proofs = {}
    for entrant, caller in callers.items():
        with dropouts.at_risk(entrant):
            proofs[entrant] = _first_calls(judge, entrant, caller)
        caller.rest()
        advance()
        if caller is judge.baseline and entrant not in proofs:
            _lose_baseline(judge)
    twin = find_twin(judge)
    draw = (twin and twin.draw) if judge.sets.fixed else judge.sets.next
    proofs = {e: replace(proof, draw=draw or None) for e, proof in proofs.items() if e.is_timed}
    has_rivals = (
        any(not entrant.is_baseline for entrant in proofs) or not judge.sets.workload.together
    )
    checks = further_checks(judge, twin, has_rivals)
    del twin, judge.sets.second

    def checked(entrant: Entrant, proof: Proof) -> Proof:
        try:
            return replace(proof, doubt=passed(check(proof.caller)).doubt or proof.doubt)
        finally:
            proof.caller.rest()
            advance()

    for check in checks if proofs else ():  # noqa: B007
        proofs = dropouts.each(checked, proofs)
    judge.oracle.forget(judge.sets.first)
    return proofs


def _first_calls(judge: Judge, entrant: Entrant, caller: Caller) -> Proof:
    before = memory.in_use(caller.device)
    call = caller.first_call()
    input_bytes = call.copy.nbytes + call.constant.nbytes
    bind_bytes = max(memory.in_use(caller.device) - before - input_bytes, 0)
    with caller.scope():
        own = passed(call.call.prove()) if call.call.prove and entrant.is_timed else Findings()
    stages_s = entrant.scope.take_stages()
    first = (
        check_first_calls(judge, caller) if entrant.is_timed else check_first_call(judge, caller)[0]
    )
    doubt = passed(first.finding).doubt or own.doubt
    emulated, protocol = bool(call.call.emulated), call.call.samples
    return Proof(caller, first, emulated, protocol, input_bytes, bind_bytes, stages_s, own, doubt)


def _lose_baseline(judge: Judge) -> None:
    judge.baseline = None
    judge.record.types, judge.record.errors = {}, {}
    if judge.oracle.is_baseline:
        judge.oracle.give_up(f"{NO_REFERENCE} {GIVE_A_REFERENCE}")
