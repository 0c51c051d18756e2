"""Decides whether what a call produced is right, and whether the case can tell."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from runner.config.errors import unknown
from runner.flags import Flag
from runner.measurement import trees
from runner.measurement.accuracy import Limit, check_finite, compare, rms
from runner.measurement.calls import BoundCall, Outcome, open_classes
from runner.measurement.inputs import InputSet, InputSets
from runner.measurement.matching import Mismatch, Pair, effect_pairs, output_pairs
from runner.workload import DEFAULT_TOLERANCE, BadInput, Call, Case, DefaultTolerance, Findings

#: An output with fewer values can be near zero by chance, which says nothing about the call.
_FEW_VALUES = 64
#: A reference this far below the inputs may be nothing but rounding.
_SUSPICIOUSLY_SMALL = 1e-5
_ALIKE = 3
#: An error up to this on rare inputs may be theirs, as that of an ill-conditioned matrix is.
_NEAR_MISS = 1e-2
_SAMPLED_VALUES = 2**20


@dataclass
class Verdict:
    findings: Findings
    #: By output, each no lower than its type's rounding explains.
    errors: dict[str, float] = field(default_factory=dict)


class Judge:
    def __init__(self, sets: InputSets, mode: str) -> None:
        self.sets, self.mode = sets, mode
        case = sets.latest.case
        #: Why a right output proves little. Empty if it proves what it should.
        self.flags: list[str] = []
        self.uses_reference = bool(
            case.reference and (not case.check or case.mutates or mode != "forward")
        )
        self.classes = open_classes([sets.latest.varying.inputs, sets.latest.constant.inputs])
        #: Types whose rounding a default tolerance allows for.
        self.types = {case.dtype}
        self.first_seed = sets.latest.seed
        self.alike = 0
        self.first_values: list[Tensor] | None = None
        #: By output: the inputs' size if it is all zero, and the largest RMS if it has few values.
        self.zero: dict[str, float] = {}
        self.largest: dict[str, float] = {}

    def expected(self, inputs: InputSet) -> Outcome | None:
        if inputs.expected is None and self.uses_reference:
            inputs.expected = self.run_reference(inputs)
            if self.first_values is None:
                self.examine_first(inputs)
            elif self.first_values and inputs.seed != self.first_seed:
                self.examine_second(inputs)
        return inputs.expected

    def run_reference(self, inputs: InputSet) -> Outcome:
        """On copies of its own, which it may write to."""
        self.sets.announce()
        with self.sets.seeded(inputs.seed):
            call = BoundCall(_bind_reference, inputs, inputs.constant.copy(), self.mode)
            return call.outcome(call.once(), Tensor.detach)

    def pairs(self, got: Outcome, inputs: InputSet) -> list[Pair]:
        expected, case = inputs.expected, inputs.case
        # Where the reference returns just what it updates, a call may return nothing.
        updated = {tensor.data_ptr() for tensor in trees.dense_tensors(expected.updated)}
        is_echo = {tensor.data_ptr() for tensor in trees.dense_tensors(expected.output)} <= updated
        is_moot = expected.output is None or (got.output is None and is_echo and updated)
        has_own_rule = case.check or (case.compare and got is not expected)
        skips_output = has_own_rule or (case.mutates and is_moot)
        outputs = [] if skips_output else output_pairs(got.output, expected.output)
        return [*outputs, *effect_pairs(got, expected, inputs.varying.inputs)]

    def examine_first(self, inputs: InputSet) -> None:
        pairs = self.pairs(inputs.expected, inputs)
        if not pairs and not inputs.case.check:
            raise TypeError("The workload's reference returned no tensor.")
        known = {key for pair in pairs for key in pair.keys}
        for key in inputs.case.tolerance if isinstance(inputs.case.tolerance, Mapping) else ():
            if key not in known and not str(key).startswith("grad_"):
                raise BadInput(f"Case(tolerance=): {unknown('output', key, map(str, known))}")
        self.classes |= inputs.expected.classes
        inputs.output_keys[:] = [path[-1] for path, _ in trees.walk(inputs.expected.output) if path]
        self.types |= {pair.expected.dtype for pair in pairs}
        self.first_values = [_sample(pair.expected) for pair in pairs]
        floats = [t for t in trees.dense_tensors(inputs.varying.inputs) if trees.is_float(t)]
        scale = max((_typical(tensor) for tensor in floats), default=0) or 1.0
        nudged: list[Pair] = []
        for index, pair in enumerate(pairs):
            size = rms(self.first_values[index]) if pair.expected.numel() else math.inf
            size = size or float(pair.expected.itemsize > 1 and rms(pair.expected.to_dense()))
            if 0 < size < _SUSPICIOUSLY_SMALL * scale and floats:
                # A small answer follows a small change of the inputs. Rounding noise doesn't.
                nudged = nudged or self.nudged_pairs(inputs)
                moved = compare(nudged[index].expected, pair.expected, Limit(math.inf)).error
                size = 0 if (moved or 0) > 0.5 else size
            if not size and not (_is_whole(pair.expected) and len(pairs) > 1):  # Such as a status.
                self.zero[pair.name] = scale
        if self.zero:
            names = ", ".join(name.lower() or "the output" for name in self.zero)
            self.flags.append(Flag.PROVES_NOTHING.because(f"{names} is zero but for rounding"))

    def nudged_pairs(self, inputs: InputSet) -> list[Pair]:
        """The reference on inputs whose last two bits are cleared."""
        copy = inputs.varying.copy()
        for tensor in trees.dense_tensors(copy.inputs):
            if tensor.is_floating_point() and tensor.itemsize > 1:
                whole = tensor.new_empty(0).set_(tensor.untyped_storage())
                trees.bits(whole).bitwise_and_(~3)
        nudged = replace(inputs, varying=copy)
        nudged.expected = self.run_reference(nudged)
        return self.pairs(nudged.expected, nudged)

    def examine_second(self, inputs: InputSet) -> None:
        earlier = self.first_values or []
        for values, pair in zip(earlier, self.pairs(inputs.expected, inputs), strict=False):
            limit = Limit(self.tolerance(pair, inputs.case))
            # An update of a large buffer may be a small part of it.
            if pair.before is not None or compare(values, _sample(pair.expected), limit).wrong:
                self.first_values = []
                return
        # A few values can agree by chance, but not time after time.
        self.alike += 1 if sum(map(len, earlier)) < _FEW_VALUES else _ALIKE
        if self.alike >= _ALIKE:
            self.first_values = []
            self.flags = self.flags or [
                Flag.PROVES_NOTHING.because("other inputs have the same answer")
            ]

    def misconduct(self, got: Outcome, case: Case) -> str:
        """What is wrong with an output whatever its values."""
        for kind in got.classes - self.classes:
            is_parts = hasattr(kind, "__tensor_flatten__") or not issubclass(kind, Tensor)
            if not (case.check and is_parts):
                return (
                    f"The output holds a {kind.__name__}, which could put off its work until it "
                    "is read. Return plain tensors."
                )
        return ""

    def verdict(self, got: Outcome, inputs: InputSet, loosely: bool = False) -> Verdict:
        """`expected` must have been asked for these inputs."""
        case, expected = inputs.case, inputs.expected
        if wrong := self.misconduct(got, case):
            return Verdict(Findings(wrong=wrong))
        findings = Findings()
        if case.check:
            with self.sets.seeded(inputs.seed):
                findings = case.check(got.output)
        elif expected is None:
            findings = check_finite(got.parts)
        elif case.compare:
            findings = case.compare(got.output, expected.output)
        if expected is None or findings.wrong:
            return Verdict(findings)
        if got.aliases and not case.check and len(got.aliases) > len(expected.aliases):
            wrong = "The output shares memory with an input, and the reference's doesn't."
            return Verdict(Findings(wrong=wrong))
        try:
            found = [
                (pair, self.compare(pair, inputs, loosely)) for pair in self.pairs(got, inputs)
            ]
        except Mismatch as mismatch:
            return Verdict(Findings(wrong=str(mismatch)))
        for pair, each in found:
            if each.wrong:
                return Verdict(replace(each, wrong=f"{pair.name}: {each.wrong}".lstrip(": ")))
        errors = [each.error or 0 for _, each in found]
        floats = ((pair, each) for pair, each in found if trees.is_float(pair.got))
        return Verdict(
            replace(findings, error=max([*errors, findings.error or 0])),
            {p.name: max(each.error or 0, torch.finfo(p.got.dtype).eps / 4) for p, each in floats},
        )

    def compare(self, pair: Pair, inputs: InputSet, loosely: bool) -> Findings:
        got, dtype, count = pair.got, inputs.case.dtype, pair.expected.numel()
        if pair.is_output and dtype not in (None, got.dtype):
            # One float type can't be meant for the indices beside the values.
            is_index = _is_whole(got) and _is_whole(pair.expected)
            if not (is_index and dtype and dtype.is_floating_point and pair.name):
                return Findings(wrong=f"The type is {got.dtype}, not {dtype}.")
        limit = Limit(
            self.tolerance(pair, inputs.case, inputs.expected), self.zero.get(pair.name, 0)
        )
        if 0 < count < _FEW_VALUES and inputs.seed == self.first_seed:
            self.largest[pair.name] = rms(pair.expected)
        elif 0 < count < _FEW_VALUES:
            self.largest[pair.name] = max(self.largest.get(pair.name, 0), rms(pair.expected))
            limit = limit._replace(least_rms=max(limit.least_rms, self.largest[pair.name]))
        if inputs.seed != self.first_seed and count:
            # A tolerance that one set meets must not fail by chance in one of hundreds.
            slack = 1 + 4 / math.sqrt(count)
            limit = Limit(limit.tolerance * slack, limit.least_rms, 2 * limit.local_slack / slack)
        if loosely:
            limit = limit._replace(tolerance=max(limit.tolerance, _NEAR_MISS))
        findings = compare(got, pair.expected, limit)
        if findings.error and not findings.wrong and pair.before is not None:
            # A small step, as an optimizer takes, is within any tolerance of no step at all.
            step = compare(pair.before, pair.expected, Limit(math.inf, limit.least_rms)).error
            if step and findings.error > step / 2:
                return replace(findings, wrong="Much of the reference's update is missing.")
        return findings

    def tolerance(self, pair: Pair, case: Case, expected: Outcome | None = None) -> float:
        given = case.tolerance
        if isinstance(given, Mapping):
            own = [given[key] for key in pair.keys if key in given]
            if own:
                return own[0]
            given = DEFAULT_TOLERANCE
        is_default = isinstance(given, DefaultTolerance)
        if _is_whole(pair.expected) or (_is_whole(pair.got) and not pair.expected.frac().any()):
            # Where there are only integers, a plain number can be meant for nothing else.
            every = trees.tensors_in([expected.output, expected.updated]) if expected else []
            has_floats = _is_whole(pair.expected) and not all(map(_is_whole, every))
            return 0.0 if is_default or has_floats else given
        if is_default and pair.got.dtype in self.types and pair.got.is_floating_point():
            return max(given, torch.finfo(pair.got.dtype).eps / 2)
        return given


def _bind_reference(case: Case) -> Call:
    reference: Any = case.reference
    return Call(lambda: reference(*case.inputs, **case.kwargs))


def _is_whole(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _typical(tensor: Tensor) -> float:
    return float(_sample(tensor)[::17].double().nan_to_num(0, 0, 0).abs().median())


def _sample(tensor: Tensor) -> Tensor:
    values = (
        (
            tensor
            if _is_whole(tensor) or trees.is_float(tensor) or tensor.is_complex()
            else trees.bits(tensor)
        )
        .to_dense()
        .flatten()
    )
    return values[:: len(values) // _SAMPLED_VALUES | 1].clone()
