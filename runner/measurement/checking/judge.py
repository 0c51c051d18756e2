"""Decides whether what one call produced is right."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial

import torch
from torch import Tensor

from runner.measurement.checking import accuracy
from runner.measurement.checking.layouts import laid_out_anew
from runner.measurement.checking.masks import unmasked
from runner.measurement.checking.matching import (
    Mismatch,
    Pair,
    check_counters_stay,
    effect_pairs,
    output_pairs,
)
from runner.measurement.checking.oracle import Oracle
from runner.measurement.checking.peers import Peer, attempt, peers_of
from runner.measurement.checking.randomness import OTHER_NUMBERS, is_another_draw
from runner.measurement.checking.study import study
from runner.measurement.checking.tolerance import BF16, grade_of_case, stated_tolerance
from runner.measurement.checking.values import BaselineRecord, Rule
from runner.measurement.inputs import trees
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.calls import BoundCall, Outcome, open_classes
from runner.measurement.inputs.sets import InputSet
from runner.measurement.isolation.scope import Scope
from runner.workload import Findings

_UNSTEADY = (
    "The {} gives different answers for the same inputs and seed, so nothing can be checked "
    "against it. Pass its state or its generator as an input, or give the case a `check`."
)
_HIDDEN_STATE = (
    "Nothing shows that it computes {}, as the baseline does. Make it a module with the "
    "reference's buffers and weights, or name that module in `Call(module=)`."
)


class Judge:
    def __init__(
        self,
        oracle: Oracle,
        baseline: Caller | None,
        record: BaselineRecord,
        on_made_up_values: Scope | None,
    ) -> None:
        """The last surrounds the reference's runs on such values. Without it there are none."""
        self.on_made_up_values = on_made_up_values
        self.oracle, self.sets, self.baseline, self.record = oracle, oracle.sets, baseline, record
        first = self.sets.first
        given = [first.varying.inputs, first.constant.inputs]
        types = {tensor.dtype for tensor in trees.tensors_in(given)}
        self.grade = grade_of_case(self.sets.problem.precision, types, self.sets.device)
        with self.sets.workloads_turn():
            self.study = study(oracle, self.grade)
        expected = oracle.expected(first)
        self._classes = open_classes(given) | (expected.classes if expected else set())
        self._drawing_their_own: set[Caller] = set()

    def conduct(self, call: BoundCall, got: Outcome) -> Findings:
        """What is wrong with a call, whatever its values."""
        if damage := call.damage():
            return Findings(wrong=damage)
        for kind in got.classes - self._classes:
            is_parts = hasattr(kind, "__tensor_flatten__") or not issubclass(kind, Tensor)
            if not (call.inputs.case.check and is_parts):
                return Findings(
                    wrong=f"The output holds a {kind.__name__}, which could put off its work "
                    "until it is read. Return plain tensors."
                )
        return Findings()

    def verdict(self, caller: Caller, call: BoundCall, got: Outcome) -> Findings:
        if (found := self.conduct(call, got)).wrong:
            return found
        inputs, case = call.inputs, call.inputs.case
        if case.check:
            with self.sets.seeded(inputs.seed):
                found = case.check(got.output)
        expected = None if caller in self._drawing_their_own else self.oracle.expected(inputs)
        is_unchecked = not expected or (self.oracle.is_baseline and caller is self.baseline)
        if is_unchecked and not case.check:
            found = accuracy.check_finite(got.parts, inputs.varying.inputs)
        if found.wrong or not expected:
            return found
        if got.aliases > expected.aliases and not case.check:
            return Findings(
                wrong="The output shares memory with an input; the reference's doesn't."
            )
        got, doubt = self._without_hidden_state(caller, call, got, expected)
        try:
            check_counters_stay(inputs.varying.inputs, call.copy.inputs, call.effects.updates)
            compared = self._compare(caller, inputs, got, expected)
            if compared.wrong and (unsure := self._cannot_tell(caller, inputs, got, expected)):
                return unsure
        except Mismatch as mismatch:
            return Findings(wrong=str(mismatch))
        errors = [error for error in (found.error, compared.error) if error is not None]
        return Findings(
            wrong=compared.wrong,
            doubt=found.doubt or compared.doubt or doubt,
            error=None if is_unchecked else max(errors, default=None),
            metrics={**found.metrics, **compared.metrics},
            files={**found.files, **compared.files},
        )

    def _compare(
        self, caller: Caller, inputs: InputSet, got: Outcome, expected: Outcome
    ) -> Findings:
        """By the case's own rule if it has one, and by the runner's."""
        own_rule, own = None if inputs.case.check else inputs.case.compare, Findings()
        with_outputs, grade = not inputs.case.check, self.grade
        if own_rule:
            own = own_rule(got.output, expected.output)
            if own.wrong and not inputs.is_derived:
                return own
            # A rule made for the case's own values may be too tight for others, or too loose.
            with_outputs = bool(own.wrong) or self.study.rule_is_blind
            grade = max(grade, BF16) if with_outputs else grade

        @cache
        def peers() -> list[tuple[Peer, dict[str, Tensor]]]:
            baseline = None if caller is self.baseline or self.oracle.is_baseline else self.baseline
            found = []
            for peer in peers_of(self.oracle, baseline, inputs):
                try:
                    pairs = self._pairs(peer.answer, expected, inputs, with_outputs)
                except Mismatch:
                    continue
                alike = (p for p in pairs if not accuracy.unlike(p.got, p.expected))
                found.append((peer, {pair.name: pair.got for pair in alike}))
            return found

        def peers_for(name: str) -> Iterator[tuple[Peer, Tensor]]:
            return ((peer, tensors[name]) for peer, tensors in peers() if name in tensors)

        is_first, is_baseline = inputs is self.sets.first, caller is self.baseline
        rule = Rule(
            inputs,
            is_first,
            is_baseline,
            grade,
            self.study,
            self.record,
            peers_for,
            lambda shape: shape in self._laid_out,
        )
        pairs, errors = self._pairs(got, expected, inputs, with_outputs), {}
        for pair in pairs:
            found = rule.judge(pair)
            if found.wrong:
                wrong = own.wrong or f"{pair.name}: {found.wrong}".lstrip(": ")
                return replace(own, wrong=wrong, error=found.error)
            errors[pair.name] = found.error or 0.0
        if is_baseline and is_first:
            self.record.types = {p.name: p.got.dtype for p in pairs if p.kind == "output"}
            self.record.errors = errors
        return replace(own, wrong="", error=max([*errors.values(), own.error or 0.0]))

    @cached_property
    def _laid_out(self) -> set[tuple[int, ...]]:
        answer = partial(self.oracle.run, self.sets.first)
        return attempt(partial(laid_out_anew, answer), self.sets.device) or set()

    def _pairs(
        self, got: Outcome, expected: Outcome, inputs: InputSet, with_outputs: bool = True
    ) -> list[Pair]:
        pairs = [*output_pairs(got, expected)] if with_outputs else []
        pairs += effect_pairs(got, expected, inputs.varying.inputs, self.oracle.effects.state)
        masks = {} if inputs.is_derived else self.study.masks
        masked = (p for p in pairs if p.name in masks and p.got.shape == p.expected.shape)
        return [*pairs, *(unmasked(pair, masks[pair.name]) for pair in masked)]

    def _without_hidden_state(
        self, caller: Caller, call: BoundCall, got: Outcome, expected: Outcome
    ) -> tuple[Outcome, str]:
        """A plain function is taken to use the reference's module only where that shows."""
        state = self.oracle.effects.state
        if not (state.buffers or state.weights):
            return got, ""
        if call.call.module is None:
            moved = (n for n, b in got.buffers.items() if not torch.equal(b, state.buffers[n][1]))
            weights = [leaf for leaf in state.weights if got.gradients.get(leaf) is not None]
            got = replace(
                got,
                buffers=got.buffers if any(moved) else {},
                gradients={
                    k: g for k, g in got.gradients.items() if weights or k not in state.weights
                },
            )
        floats = (name for name, buffer in expected.buffers.items() if trees.is_float(buffer))
        hidden = [f"the buffer '{name}'" for name in floats if name not in got.buffers]
        hidden += [
            f"the gradient of '{name}'"
            for name in state.weights
            if name not in got.gradients and expected.gradients[name] is not None
        ]
        if caller is self.baseline:
            self.record.shows_state = not hidden
        return got, _HIDDEN_STATE.format(hidden[0]) if hidden and self.record.shows_state else ""

    def _cannot_tell(
        self, caller: Caller, inputs: InputSet, got: Outcome, expected: Outcome
    ) -> Findings | None:
        """For a call that differs from the reference, if that doesn't show it to be wrong."""
        oracle, with_outputs = self.oracle, not inputs.case.check
        if inputs.is_derived:
            return None
        is_unsteady = oracle.is_baseline and caller is self.baseline
        if not is_unsteady and (again := attempt(lambda: oracle.run(inputs), self.sets.device)):
            is_unsteady = any(
                map(self._differs, self._pairs(again, expected, inputs, with_outputs))
            )
        if is_unsteady:
            oracle.give_up(_UNSTEADY.format("baseline" if oracle.is_baseline else "reference"))
            return accuracy.check_finite(got.parts, inputs.varying.inputs)
        if oracle.effects.draws_random_numbers and is_another_draw(
            oracle, inputs, got, lambda each: self._pairs(each, expected, inputs, with_outputs)
        ):
            self._drawing_their_own.add(caller)
            return Findings(doubt=OTHER_NUMBERS)
        return None

    def _differs(self, pair: Pair) -> bool:
        """By more than the order of atomic additions explains."""
        stated = stated_tolerance(pair, self.sets.first.case, self.study.has_floats)
        least_rms = self.study.least_rms.get(pair.name, 0.0)
        limit = accuracy.Limit(BF16.tolerance if stated is None else stated, least_rms)
        return bool(accuracy.compare(pair.got, pair.expected, limit).wrong)
