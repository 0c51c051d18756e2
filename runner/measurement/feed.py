"""Gives each timed call new inputs, and verifies it afterwards.

Calls are prepared and verified in batches, so that neither step comes between timed calls.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

from runner.measurement.checking.judge import Judge
from runner.measurement.device import memory
from runner.measurement.entrants import Entrant, passed
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.calls import BoundCall
from runner.measurement.inputs.sets import InputSet
from runner.measurement.timing.sampling import Feed, Place
from runner.measurement.timing.subject import Subject, Turn, faults_of, secret

#: What preparing a sample may cost, or twice the call's time. Past that, sets are used again.
_PREPARING_S = 0.02
#: What verifying a round may cost per subject, or the round's own time. A CPU's are slow anyway.
_VERIFYING_S = {"cuda": 0.02, "cpu": 0.25}
#: A sample that is this much faster than all verified ones is verified too.
_SUSPICIOUS = 0.9


@dataclass(eq=False)
class Line:
    """One subject's timed calls."""

    entrant: Entrant
    caller: Caller
    #: What a prepared call and its outcome take.
    call_bytes: int
    #: Gives it sets of its own, if it would gain from values that another call has had.
    draw: Callable[[], InputSet] | None = None
    seeds: set[int] = field(default_factory=set)
    verified: int = 0
    #: Whether it got any inputs twice.
    repeated: bool = False
    doubt: str = ""
    latest: BoundCall | None = None
    #: Time spent on preparing beyond its allowance.
    debt_s: float = 0.0
    fastest_verified_s: float = math.inf


class CheckedFeed(Feed):
    overhead_s = 2e-3

    def __init__(self, judge: Judge, lines: Mapping[Subject, Line]) -> None:
        self.judge, self.sets, self.lines = judge, judge.sets, lines
        self.spare_bytes = memory.spare(self.sets.device)
        #: The round whose set was drawn last, and that set.
        self._drawn: tuple[int, InputSet] | None = None
        self._credit_s = 0.0

    def retreats(self, error: BaseException) -> bool:
        if not (self.spare_bytes and memory.is_out_of_memory(error)):
            return False
        self.spare_bytes = 0
        return True

    def batch(self, places: Sequence[Place]) -> list[Turn]:
        turns, room = list[Turn](), self.spare_bytes
        if sum(line.call_bytes for line in self.lines.values()) > room:
            for line in self.lines.values():
                line.latest = None
                line.caller.release()
        for index, subject in places:
            line = self.lines[subject]
            if turns and room < line.call_bytes:
                break
            with faults_of(subject), line.entrant.on_its_account():
                turns.append(self._turn(index, subject, line))
            room -= line.call_bytes
        if len(turns) == len(places):
            self._drawn = None
        return turns

    def _turn(self, index: int, subject: Subject, line: Line) -> Turn:
        earlier, start, sets = line.latest, perf_counter(), self.sets
        line.debt_s = max(line.debt_s - max(_PREPARING_S, 2 * subject.typical.wall_s), 0)
        if line.draw:
            call = line.caller.bind(line.draw())
        elif not sets.has_tensors or (sets.fixed and subject.needs_new_inputs):
            call = line.caller.first_call()  # A protocol's call may count its own runs.
        elif line.debt_s and not subject.needs_new_inputs:
            call = earlier or line.caller.first_call()
        else:
            if not self._drawn or self._drawn[0] != index:
                self._drawn = None  # There may be no room for two.
                self._drawn = index, sets.next()
            call = line.caller.bind(self._drawn[1])
        line.debt_s += perf_counter() - start
        line.repeated |= call.inputs.seed in line.seeds or call.inputs is sets.first
        line.seeds.add(call.inputs.seed)
        line.latest = call
        # A protocol counts its runs, and two forward passes may not fit in memory together.
        may_lead = call.call.samples is None and call.effects.mode != "backward"
        return Turn(subject, call, lead_in=earlier if may_lead else None)

    def verify(self, turns: Sequence[Turn], samples: Sequence[float], share: float) -> None:
        """Judge as many outputs as time allows: the fastest call's first, then in random order."""
        by_set: dict[InputSet, list[tuple[Turn, float]]] = defaultdict(list)
        timed = [pair for pair in zip(turns, samples, strict=True) if pair[0].outcome]
        for turn, sample in sorted(timed, key=lambda pair: pair[1]):
            assert isinstance(turn.call, BoundCall)
            by_set[turn.call.inputs].append((turn, sample))
        subjects = len({turn.subject for turn in turns})
        allowance_s = share * subjects * _VERIFYING_S[self.sets.device.type]
        own_s = sum(sample * turn.count for turn, sample in timed)
        self._credit_s = min(self._credit_s, 0) + max(allowance_s, own_s)
        fastest, *others = by_set
        for inputs in (fastest, *secret.sample(others, len(others))):
            start, is_chosen = perf_counter(), self._credit_s > 0
            for turn, sample in by_set[inputs]:
                line = self.lines[turn.subject]
                with faults_of(turn.subject), line.entrant.on_its_account():
                    self._verify(line, turn, sample, is_chosen)
            if is_chosen:
                self._credit_s -= perf_counter() - start
            if not self._drawn or inputs is not self._drawn[1]:
                self.judge.oracle.forget(inputs)

    def _verify(self, line: Line, turn: Turn, sample: float, is_chosen: bool) -> None:
        call, outcome, turn.outcome = turn.call, turn.outcome, None
        assert isinstance(call, BoundCall) and outcome
        is_picked = is_chosen or sample < _SUSPICIOUS * line.fastest_verified_s
        if is_picked and (outcome.is_first or call.call.samples is None):
            found = self.judge.verdict(line.caller, call, outcome)
            line.verified += 1
            line.fastest_verified_s = min(sample, line.fastest_verified_s)
        else:
            found = self.judge.conduct(call, outcome)
        passed(replace(found, wrong=found.wrong and f"During timing: {found.wrong}"))
        line.doubt = line.doubt or found.doubt
