"""The source of right answers: the case's reference, or else the baseline."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from runner.measurement.device.identity import synchronize
from runner.measurement.inputs import trees
from runner.measurement.inputs.caller import Observation, observe
from runner.measurement.inputs.calls import Bind, Binder, BoundCall, Effects, Outcome
from runner.measurement.inputs.modules import state_of
from runner.measurement.inputs.objects import Structure, is_object
from runner.measurement.inputs.seeds import random_state
from runner.measurement.inputs.sets import InputSet, InputSets
from runner.measurement.isolation.scope import NO_SCOPE, Scope
from runner.workload import Call, Case

log = logging.getLogger(__name__)

NO_REFERENCE = "The case has no reference, and the baseline gave no answer to check against."
GIVE_A_REFERENCE = "Give the case a `reference`."


class Oracle:
    def __init__(self, sets: InputSets, baseline: tuple[Bind, Scope] | None) -> None:
        case, mode = sets.first.case, sets.problem.mode
        self.sets, self.effects = sets, Effects(mode, tuple(case.mutates))
        #: Whether the baseline stands in for a reference.
        self.is_baseline = not case.reference and (not case.check or mode != "forward")
        #: Why its answers can't be had or trusted. Empty while they can.
        self.doubt = ""
        self.first_run: Observation | None = None
        self._answers: WeakKeyDictionary[InputSet, Outcome] = WeakKeyDictionary()
        self._source = baseline if self.is_baseline else (bind_reference, sets.workloads_turn)
        if case.check and mode == "forward" and not (case.reference and case.mutates):
            self._source = None
        elif not self._source:
            self.give_up(f"{NO_REFERENCE} {GIVE_A_REFERENCE}")
        else:
            with self._guarded():
                self._find_effects(*self._source)

    @property
    def has_answers(self) -> bool:
        return self._source is not None

    def give_up(self, doubt: str) -> None:
        self._source, self.doubt = None, self.doubt or doubt
        self._answers.clear()

    def expected(self, inputs: InputSet) -> Outcome | None:
        if self._source and inputs not in self._answers:
            with self._guarded():
                self._answers[inputs] = self.run(inputs)
        return self._answers.get(inputs)

    def learn(self, inputs: InputSet) -> Outcome:
        """As `expected`, for values that it may refuse by raising."""
        self._answers[inputs] = self.run(inputs)
        return self._answers[inputs]

    def forget(self, inputs: InputSet) -> None:
        self._answers.pop(inputs, None)

    def run(self, inputs: InputSet) -> Outcome:
        """On copies of its own, which it may write to."""
        assert self._source
        bind, scope = self._source
        with scope(), self.sets.seeded(inputs.seed):
            call = Binder(bind, self.effects, self.sets.device)(inputs)
            return self._outcome(call, call.once())

    def _outcome(self, call: BoundCall, returned: Any) -> Outcome:
        if self.is_baseline:  # Its next call may write to the same memory.
            return call.keep(returned)
        outcome = call.outcome(returned, Tensor.detach)
        return replace(outcome, buffers={name: b.clone() for name, b in outcome.buffers.items()})

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A reference's failure is the whole case's. The baseline's will show in its own row."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if not self.is_baseline:
                raise
            synchronize(self.sets.device)
            log.warning("The baseline can't stand in for a reference: %r", error)
            self.give_up(f"{NO_REFERENCE} {GIVE_A_REFERENCE}")

    def _find_effects(self, bind: Bind, scope: Scope) -> None:
        """From one forward call, whose output is the first answer unless it needs more set-up."""
        first, device, known = self.sets.first, self.sets.device, self.effects
        with scope():
            call = Binder(bind, replace(known, mode="forward"), device)(first)
            state = state_of(call.call.module, with_weights=known.mode != "forward")
            others = {k: v for k, v in call.copy.inputs.items() if k not in known.updates}
            structures = {k: Structure(v) for k, v in others.items() if not isinstance(v, Tensor)}
            before = random_state(device)
            with torch.enable_grad() if known.mode != "forward" else NO_SCOPE():
                returned, self.first_run = observe(call, device)
            draws = random_state(device) != before
            outcome = self._outcome(call, returned)
        written = call.copy.changed_inputs(first.varying) if structures else []
        # An object's own state needs no entry in `mutates`, unlike a tensor's values.
        updated = [
            key
            for key, structure in structures.items()
            if structure.has_changed() or (key in written and _keeps_state(others[key]))
        ]
        keys = tuple(path[-1] for path, _ in trees.walk(outcome.output) if path)
        self.effects = Effects(known.mode, (*known.updates, *updated), draws, state.updated(), keys)
        if known.mode == "forward" and not (updated or draws or self.effects.state.buffers):
            self._answers[first] = outcome


def _keeps_state(value: Any) -> bool:
    objects = (item for _, item in trees.walk(value) if is_object(item))
    return any(not hasattr(item, "__dataclass_fields__") for item in objects)


def bind_reference(case: Case) -> Call:
    reference: Any = case.reference
    module = reference if isinstance(reference, torch.nn.Module) else None
    return Call(partial(reference, *case.inputs, **case.kwargs), module=module)
