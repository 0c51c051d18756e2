"""The steps that time the entrants which have passed: warm up, and sample in turns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter

from runner.flags import Flag
from runner.measurement.checking.judge import Judge
from runner.measurement.checking.memoizing import remembers
from runner.measurement.entrants import Dropouts, Entrant
from runner.measurement.feed import CheckedFeed, Line
from runner.measurement.inputs.caller import observe
from runner.measurement.inputs.calls import BoundCall, Outcome
from runner.measurement.proving import Proof
from runner.measurement.timing.cache import evictor_for
from runner.measurement.timing.choice import choose_timer
from runner.measurement.timing.measurement import Measurement, measurement_of
from runner.measurement.timing.sampling import sample_in_turns
from runner.measurement.timing.subject import Subject
from runner.measurement.timing.timers import Timer
from runner.measurement.timing.warmup import typical_of, warmed_up
from runner.policies import Fixed


@dataclass(frozen=True)
class Timed:
    proof: Proof
    subject: Subject
    measurement: Measurement
    stages_s: Mapping[str, list[float]]
    #: Whether any of its timed calls got inputs that it had seen.
    repeated: bool
    #: That of its last sample, if it has a protocol, which may report on that.
    last_call: BoundCall | None
    doubt: str


def warm_up(entrant: Entrant, proof: Proof) -> Subject:
    @contextmanager
    def scope() -> Iterator[list[Outcome]]:
        with entrant.on_its_account(), proof.caller.running() as outcomes:
            yield outcomes

    has_protocol, method = proof.protocol is not None, entrant.method
    subject = Subject(
        device=proof.caller.device,
        method=replace(method, policy=Fixed(proof.protocol or 0, 0)) if has_protocol else method,
        rehearsal=proof.caller.first_call,
        scope=scope,
        typical=proof.first.observation,
        written_share=proof.first.written_share,
        needs_new_inputs=has_protocol,
        warmup_s=proof.first.first_call_s if has_protocol else proof.first.warmup_s,
    )
    try:
        return warmed_up(subject)
    finally:
        proof.caller.rest()


def sample(
    judge: Judge,
    proofs: Mapping[Entrant, Proof],
    subjects: Mapping[Entrant, Subject],
    dropouts: Dropouts,
) -> dict[Entrant, Timed]:
    """If any call proves to do less on inputs that it has seen, all are sampled once more."""
    timed = _sample(judge, proofs, subjects, dropouts)
    again = dropouts.each(_on_new_inputs_if_it_remembers, timed)
    if all(again[entrant] is timed[entrant].subject for entrant in again):
        return {entrant: timed[entrant] for entrant in again}
    del timed
    return _sample(judge, proofs, again, dropouts)


def _on_new_inputs_if_it_remembers(entrant: Entrant, timed: Timed) -> Subject:
    subject, caller, draw = timed.subject, timed.proof.caller, timed.proof.draw
    if not draw or subject.needs_new_inputs:
        return subject
    try:
        if not remembers(caller, draw, subject.typical.wall_s, timed.repeated):
            return subject
        seen = []
        for _ in range(3):  # From here on, only first runs say what to expect of it.
            call = caller.bind(draw())
            with caller.scope():
                seen.append(observe(call, caller.device)[1])
        return replace(subject, needs_new_inputs=True, typical=typical_of(seen))
    finally:
        caller.rest()


def _sample(
    judge: Judge,
    proofs: Mapping[Entrant, Proof],
    subjects: Mapping[Entrant, Subject],
    dropouts: Dropouts,
) -> dict[Entrant, Timed]:
    start, evictors = perf_counter(), {}

    def timer_of(entrant: Entrant, subject: Subject) -> Timer:
        kind = subject.method.cache, subject.method.policy.regime
        if kind not in evictors:
            evictors[kind] = evictor_for(subject.method, subject.device)
        try:
            return choose_timer(subject, evictors[kind])
        finally:
            entrant.scope.take_stages()
            proofs[entrant].caller.rest()

    def line_of(entrant: Entrant, subject: Subject) -> Line:
        proof = proofs[entrant]
        has_memory = subject.needs_new_inputs and proof.protocol is None
        return Line(entrant, proof.caller, proof.call_bytes, proof.draw if has_memory else None)

    timers = dropouts.each(timer_of, subjects)
    lines = {subjects[entrant]: line_of(entrant, subjects[entrant]) for entrant in timers}
    taken = sample_in_turns(
        list(timers.values()),
        CheckedFeed(judge, lines),
        lambda subject, error: dropouts.drop(lines[subject].entrant, error),
    )
    cost_s = (perf_counter() - start) / max(len(timers), 1)
    timed = {}
    for subject, samples in taken.items():
        line = lines[subject]
        proof = proofs[line.entrant]
        measured = measurement_of(samples, proof.first.first_call_s)
        counts = {"input_sets": len(line.seeds), "verified_calls": line.verified}
        own_warmup_s = 0.0 if proof.protocol else subject.warmup_s - proof.first.warmup_s
        measured.metrics.update(counts, sampling_s=cost_s + own_warmup_s)
        if line.draw:
            cause = "it does less on inputs that it has seen, so each sample is a call on new ones"
            measured.flags.append(Flag.REMEMBERS.because(f"{cause}. Do any set-up in `bind`"))
        repeated, stages_s = line.repeated or samples.repeated, line.entrant.scope.take_stages()
        last_call = line.latest if proof.protocol is not None else None
        timed[line.entrant] = Timed(
            proof, subject, measured, stages_s, repeated, last_call, line.doubt
        )
    return timed
