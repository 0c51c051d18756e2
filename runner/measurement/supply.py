"""A call's life: prepared on new inputs, run by a timer, then verified.

Calls are prepared and verified in batches, so that neither step comes between timed calls.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from runner.measurement import memory
from runner.measurement.calls import BareCall, Bind, BoundCall, Outcome
from runner.measurement.gradients import Slot
from runner.measurement.guarded import Guarded
from runner.measurement.inputs import NO_INPUTS, InputSet, InputSets
from runner.measurement.judge import Judge, Verdict
from runner.measurement.scope import Wrong
from runner.measurement.trial import Trial, Turn, secret
from runner.workload import Call, Case, Findings

#: Rows of trials. The calls of one row get the same values.
Order = Sequence[Sequence[Trial]]

#: What preparing a sample may cost, or twice the call's time. Past that, sets are used again.
_PREPARING_S = 0.02
#: What verifying a round may cost per trial, or the round's own time. A CPU's are slow anyway.
_VERIFYING_S = {"cuda": 0.02, "cpu": 0.25}
#: A sample that is this much faster than all verified ones is verified too.
_SUSPICIOUS = 0.9


class StartAgain(Exception):
    """The method has changed, and the samples so far don't count."""


class Supply:
    """The same unchecked call for each of a trial's turns."""

    #: A guess at what one sample costs beyond its timing.
    overhead_s = 0.0

    def __init__(self, calls: Mapping[Trial, BareCall]) -> None:
        self.calls = calls

    @contextmanager
    def rehearsal(self, trial: Trial) -> Iterator[BareCall]:
        """A call for runs that give no samples."""
        yield self.calls[trial]

    def batches(self, order: Order) -> Generator[list[Turn]]:
        """The turns in order. A batch must be run and verified before the next is asked for."""
        trials = [trial for row in order for trial in row]
        yield [Turn(trial, self.calls[trial], lead_in=self.calls[trial]) for trial in trials]

    def verify(self, turns: Sequence[Turn], samples: Sequence[float]) -> None:
        pass


@dataclass
class Account:
    """What the supply keeps about one trial."""

    bind: Bind
    #: The call that was bound last.
    latest: BoundCall | None = None
    constant: Guarded | None = None
    slots: set[Slot] = field(default_factory=set)
    #: The memory that `bind` takes, and that of an outcome.
    bind_bytes: int = 0
    outcome_bytes: int = 0
    #: Of its timed calls.
    seeds: set[int] = field(default_factory=set)
    verified: int = 0
    near_misses: int = 0
    missed_seeds: set[int] = field(default_factory=set)
    fastest_verified_s: float = math.inf

    def may_miss_again(self) -> bool:
        """Rare misses can come close together, so three pass early on, if other calls are right."""
        right = self.verified - 1 - self.near_misses
        return self.near_misses <= max(self.verified / 5, 2 if right else 0)


class CheckedSupply(Supply):
    overhead_s = 1e-3

    def __init__(self, sets: InputSets, judge: Judge, binds: Mapping[Trial, Bind]) -> None:
        self.sets, self.judge, self.device = sets, judge, sets.workload.device
        self.accounts = {trial: Account(bind) for trial, bind in binds.items()}
        self.spare_bytes = memory.spare(self.device)
        #: Whether a call stays right once a later set has been made and bound.
        self.coexist = True
        #: Time spent on preparing beyond its allowance, and time left for verifying.
        self.debt_s = self.credit_s = self.credit_per_turn_s = 0.0

    def call_bytes(self, trial: Trial) -> int:
        account = self.accounts[trial]
        return 2 * self.sets.latest.varying.nbytes + account.bind_bytes + account.outcome_bytes

    def bind(self, trial: Trial, inputs: InputSet) -> BoundCall:
        """The caller frees the trial's earlier call."""
        account = self.accounts[trial]

        def measured(case: Case) -> Call:
            before = memory.in_use(self.device)
            call = account.bind(case)
            account.bind_bytes = max(memory.in_use(self.device) - before, 0)
            return call

        with trial.scope(), self.sets.seeded(inputs.seed):
            bind = account.bind if account.constant else measured
            account.constant = account.constant or inputs.constant.copy()
            call = BoundCall(bind, inputs, account.constant, self.judge.mode, account.slots)
        account.latest, trial.has_protocol = call, call.call.samples is not None
        return call

    def free(self, trial: Trial, call: BoundCall | None) -> None:
        if call is self.accounts[trial].latest:
            self.accounts[trial].latest = None
        if call:
            with trial.scope.ledger():
                call.release()

    def drop(self, trial: Trial) -> None:
        self.free(trial, self.accounts[trial].latest)
        with trial.scope.ledger():
            self.accounts[trial].constant = None

    def is_bound_once(self, trial: Trial) -> bool:
        """Whether there is nothing new to bind it to, and its call may count its own runs."""
        fixed = self.sets.fixed
        return fixed == NO_INPUTS or bool(fixed and trial.has_protocol)

    def may_stay(self, trial: Trial) -> bool:
        every = sum(map(self.call_bytes, self.accounts))
        return every <= self.spare_bytes or self.is_bound_once(trial)

    def make_room(self, trial: Trial) -> None:
        if not self.may_stay(trial):
            self.free(trial, self.accounts[trial].latest)

    def rebind(self, trial: Trial, inputs: InputSet) -> BoundCall:
        self.free(trial, self.accounts[trial].latest)
        return self.bind(trial, inputs)

    @contextmanager
    def rehearsal(self, trial: Trial, run_first: bool = True) -> Iterator[BoundCall]:
        call = self.accounts[trial].latest
        if not call or call.inputs is not self.sets.latest:
            call = self.rebind(trial, self.sets.latest)
            if run_first:
                self.run(trial, call)
        yield call
        self.make_room(trial)

    def run(self, trial: Trial, call: BoundCall, how: Callable[[], Any] | None = None) -> Outcome:
        """One untimed run. Its outcome is the runner's memory, not the implementation's."""
        with trial.scope():
            outcome = call.keep((how or call.once)())
        trial.scope.refund(outcome.nbytes)
        return outcome

    def verdict(self, trial: Trial, call: BoundCall, outcome: Outcome) -> Verdict:
        self.judge.expected(call.inputs)
        trial.scope.announce()
        if damage := call.damage():
            return Verdict(Findings(wrong=damage))
        return self.judge.verdict(outcome, call.inputs)

    def batches(self, order: Order) -> Generator[list[Turn]]:
        self.credit_s, self.credit_per_turn_s = 0.0, _VERIFYING_S[self.device.type] / len(order)
        places = [(index, trial) for index, row in enumerate(order) for trial in row]
        row, fresh = -1, True
        while places:
            turns: list[Turn] = []
            used: dict[BoundCall, Trial] = {}
            room = self.spare_bytes if self.coexist else 0
            try:
                while places and (not turns or room >= self.call_bytes(places[0][1])):
                    (index, trial), start = places.pop(0), perf_counter()
                    if index != row:
                        row, fresh = index, self.can_afford_new(order[index])
                        self.sets.next() if fresh else None
                    elif trial.remembers:  # It may share its memory with another trial.
                        self.sets.next()
                    turns.append(self.turn(trial, fresh, used))
                    room -= self.call_bytes(trial)
                    self.debt_s += perf_counter() - start
                yield turns
            finally:
                for call, trial in used.items():
                    if call is not self.accounts[trial].latest or not self.may_stay(trial):
                        self.free(trial, call)

    def turn(self, trial: Trial, fresh: bool, used: dict[BoundCall, Trial]) -> Turn:
        account, inputs = self.accounts[trial], self.sets.latest
        call = earlier = account.latest
        if earlier:
            used[earlier] = trial
        if not call or call.inputs is not inputs or (fresh and not self.is_bound_once(trial)):
            call = self.bind(trial, inputs)
            used[call] = trial
        trial.repeated |= not fresh or bool(self.sets.fixed)
        account.seeds.add(inputs.seed)
        may_lead = self.coexist and not (call.resets or trial.has_protocol)
        return Turn(trial, call, lead_in=earlier if may_lead else None)

    def can_afford_new(self, trials: Sequence[Trial]) -> bool:
        allowed_s = sum(max(_PREPARING_S, 2 * trial.typical.wall_s) for trial in trials)
        self.debt_s = max(self.debt_s - allowed_s, 0)
        must = any(t.remembers or t.has_protocol for t in trials)
        return must or not self.debt_s

    def verify(self, turns: Sequence[Turn], samples: Sequence[float]) -> None:
        """Judge as many outputs as time allows: the fastest call's first, then in random order."""
        by_set: dict[InputSet, list[tuple[Turn, float]]] = defaultdict(list)
        timed = [pair for pair in zip(turns, samples, strict=True) if pair[0].outcome]
        for turn, sample in sorted(timed, key=lambda pair: pair[1]):
            assert isinstance(turn.call, BoundCall) and turn.outcome
            by_set[turn.call.inputs].append((turn, sample))
            turn.trial.scope.refund(turn.outcome.nbytes)
            self.credit_s += max(self.credit_per_turn_s, sample * turn.count)
        fastest, *others = by_set
        for inputs in (fastest, *secret.sample(others, len(others))):
            start, is_chosen = perf_counter(), self.credit_s > 0
            for turn, sample in by_set[inputs]:
                if wrong := self.fault(turn, sample, is_chosen):
                    self.rule_out_interference(turn.trial)
                    raise Wrong(f"During timing: {wrong}")
                turn.outcome = None
            self.credit_s -= (perf_counter() - start) * is_chosen
            if inputs is not self.sets.latest:
                inputs.expected = None

    def fault(self, turn: Turn, sample: float, is_chosen: bool) -> str:
        trial, call, outcome = turn.trial, turn.call, turn.outcome
        assert isinstance(call, BoundCall) and outcome
        account = self.accounts[trial]
        is_picked = is_chosen or sample < _SUSPICIOUS * account.fastest_verified_s
        if not is_picked or (trial.has_protocol and not outcome.is_first):
            trial.scope.announce()
            return call.damage() or self.judge.misconduct(outcome, call.inputs.case)
        account.verified += 1
        account.fastest_verified_s = min(sample, account.fastest_verified_s)
        wrong = self.verdict(trial, call, outcome).findings.wrong
        # One unlucky set is one miss, however many calls it served.
        is_known = call.inputs.seed in account.missed_seeds and not self.sets.fixed
        if (
            wrong
            and (is_known or account.may_miss_again())
            and not call.damage()
            and not self.judge.verdict(outcome, call.inputs, loosely=True).findings.wrong
        ):
            # Only a verified call's time may vouch for others.
            account.fastest_verified_s = math.inf
            account.near_misses += not is_known
            account.verified -= is_known
            account.missed_seeds.add(call.inputs.seed)
            return ""
        return wrong

    def rule_out_interference(self, trial: Trial) -> None:
        """Before a trial is blamed for what happened in a batch."""
        if self.coexist and self.sets_interfere(trial):
            self.coexist = False
            raise StartAgain
        trial.scope.announce()

    def sets_interfere(self, trial: Trial) -> bool:
        """Whether, time and again, a call is right only on the set that was made last.

        That is no fault: the workload or the implementation keeps the latest case on itself.
        """
        for _ in range(2):
            calls = [self.bind(trial, self.sets.next()) for _ in range(2)]
            outcomes: list[Outcome | None] = [None, None]
            for index, call in enumerate(calls):
                with suppress(Exception):
                    outcomes[index] = self.run(trial, call)
            earlier, later = (
                not outcome or self.verdict(trial, call, outcome).findings.wrong
                for call, outcome in zip(calls, outcomes, strict=True)
            )
            for call in calls:
                self.free(trial, call)
            if later or not earlier:
                return False
        return True

    def forget_samples(self, trials: Sequence[Trial]) -> None:
        for account in (self.accounts[trial] for trial in trials):
            account.seeds, account.verified, account.fastest_verified_s = set(), 0, math.inf
            account.near_misses, account.missed_seeds = 0, set()
