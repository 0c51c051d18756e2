"""What the right answers are like, and whether they can show that a call did the work."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from runner.config.errors import unknown
from runner.measurement.checking.accuracy import Limit, compare, rms
from runner.measurement.checking.masks import mask_level, unmasked
from runner.measurement.checking.matching import Pair, effect_pairs, output_pairs
from runner.measurement.checking.oracle import Oracle
from runner.measurement.checking.tolerance import NUDGES, Grade, grade_of_types, stated_tolerance
from runner.measurement.inputs import trees, variants
from runner.measurement.inputs.sets import InputSet
from runner.workload import BadInput

#: An output with fewer values can be near zero, or near another set's, by chance.
_FEW_VALUES = 64
_SETS_FOR_FEW_VALUES = 3
#: A reference this far below the inputs may be nothing but rounding.
_SUSPICIOUSLY_SMALL = 1e-5
_SAMPLED_VALUES = 2**20

IGNORES_INPUTS = (
    "Other inputs have the same answer, so nothing shows that the call reads them. "
    "Draw inputs that the answer depends on."
)
_IS_ZERO = (
    "The right answer is zero but for rounding, so nothing shows that the call computes it. "
    "Draw inputs that give another answer."
)


@dataclass(frozen=True)
class Study:
    #: By output, the size that its errors are relative to where it is smaller itself.
    least_rms: dict[str, float] = field(default_factory=dict)
    #: By output, the size from which on its values are masks.
    masks: dict[str, float] = field(default_factory=dict)
    has_floats: bool = True
    #: Whether the case's `compare` takes one set's answer for another's, though they differ.
    rule_is_blind: bool = False
    #: Why a right answer proves nothing.
    doubt: str = ""


def study(oracle: Oracle, grade: Grade) -> Study:
    sets, first, second = oracle.sets, oracle.sets.first, oracle.sets.second
    if not (pairs := own_pairs(oracle, first)):
        if oracle.has_answers and not first.case.check:
            if not oracle.is_baseline:
                raise TypeError("The workload's reference returned no tensor.")
            oracle.give_up("The baseline returns nothing to check against. Return the result.")
        return Study()
    _check_tolerance_keys(first, pairs)
    zeros = _zeros(oracle, pairs)
    least_rms = {p.name: rms(p.expected) for p in pairs if 0 < p.expected.numel() < _FEW_VALUES}
    masks = {pair.name: level for pair in pairs if (level := mask_level(pair.expected))}
    has_floats = not all(trees.is_whole(pair.expected) for pair in pairs)

    is_alike = rule_is_blind = second is not first
    for count in range(_SETS_FOR_FEW_VALUES if least_rms else 1) if is_alike else ():
        other = sets.next() if count else second
        theirs = own_pairs(oracle, other)
        for pair in (pair for pair in theirs if pair.name in least_rms and pair.expected.numel()):
            least_rms[pair.name] = max(least_rms[pair.name], rms(pair.expected))
        is_alike = is_alike and are_alike(pairs, theirs, first, grade, masks)
        rule_is_blind = rule_is_blind and _rule_accepts(oracle, first, other)

    # A gradient that is zero beside others, as a bias has before a norm, hides no work.
    gradients = [pair for pair in pairs if pair.kind == "gradient"]
    is_zero = all(pair.name in zeros for pair in gradients or pairs)
    doubt = _IS_ZERO if is_zero else IGNORES_INPUTS if is_alike else ""
    least_rms = {p.name: rms(p.expected) for p in gradients if p.expected.numel()} | least_rms
    return Study(least_rms | zeros, masks, has_floats, rule_is_blind and not doubt, doubt)


def own_pairs(oracle: Oracle, inputs: InputSet) -> list[Pair]:
    """The right answer's tensors, each paired with itself."""
    if not (expected := oracle.expected(inputs)):
        return []
    effects = effect_pairs(expected, expected, inputs.varying.inputs, oracle.effects.state)
    return [*(() if inputs.case.check else output_pairs(expected, expected)), *effects]


def are_alike(
    ours: Sequence[Pair],
    theirs: Sequence[Pair],
    inputs: InputSet,
    grade: Grade,
    masks: Mapping[str, float],
) -> bool:
    """Whether one set's answer would pass for another's."""

    def passes(one: Pair, other: Pair) -> bool:
        if one.before is not None or one.expected.shape != other.expected.shape:
            return False  # An update of a large buffer may be a small part of it.
        pair = other._replace(got=_sample(one.expected), expected=_sample(other.expected))
        pair = unmasked(pair, masks[pair.name]) if pair.name in masks else pair
        stated = stated_tolerance(pair, inputs.case, has_floats=False)
        if stated is None or (stated and inputs.case.compare):
            stated = grade_of_types([pair.got.dtype], grade).tolerance
        return not compare(pair.got, pair.expected, Limit(stated)).wrong

    # The incoming gradient changes with the seed, whatever the inputs do.
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=False) if a.kind != "gradient"]
    return bool(pairs) and all(passes(*pair) for pair in pairs)


def _rule_accepts(oracle: Oracle, one: InputSet, other: InputSet) -> bool:
    ours, theirs, rule = oracle.expected(one), oracle.expected(other), other.case.compare
    return bool(rule and ours and theirs and not rule(ours.output, theirs.output).wrong)


def _check_tolerance_keys(inputs: InputSet, pairs: Sequence[Pair]) -> None:
    known, given = {key for pair in pairs for key in pair.keys}, inputs.case.tolerance
    for key in given if isinstance(given, Mapping) else ():
        if key not in known and not str(key).startswith("grad_"):
            raise BadInput(f"Case(tolerance=): {unknown('output', key, map(str, known))}")


def _zeros(oracle: Oracle, pairs: Sequence[Pair]) -> dict[str, float]:
    """The outputs that are zero but for rounding, each with the size of the inputs."""
    first = oracle.sets.first
    scale, nudged = 0.0, list[Pair]()
    zeros = {}
    for index, pair in enumerate(pairs):
        if not pair.expected.numel():
            continue
        size = rms(_sample(pair.expected))
        size = size or float(pair.expected.itemsize > 1 and rms(pair.expected))
        scale = scale or _typical_size(first)
        rounding = NUDGES.get(pair.expected.dtype, 0)
        if 0 < size < max(_SUSPICIOUSLY_SMALL, rounding) * scale:
            # A small answer follows a small change of the inputs. Rounding noise doesn't.
            if not nudged and (inputs := variants.nudged(first, NUDGES, 0)):
                nudged = own_pairs(oracle, inputs)
            for moved in nudged[index : index + 1]:
                change = compare(moved.expected, pair.expected, Limit(math.inf)).error
                size = 0 if (change or 0) > 0.5 else size
        if not size:
            zeros[pair.name] = scale
    return zeros


def _typical_size(inputs: InputSet) -> float:
    floats = (trees.plain(t) for _, t in inputs.varying.tensors if trees.is_float(t))
    medians = (_sample(t)[::17].cpu().double().nan_to_num(0, 0, 0).abs().median() for t in floats)
    return max(map(float, medians), default=0) or 1.0


def _sample(tensor: Tensor) -> Tensor:
    is_packed = tensor.dtype == torch.float4_e2m1fn_x2
    values = (trees.bits(tensor) if is_packed else tensor).to_dense().flatten()
    return values[:: len(values) // _SAMPLED_VALUES | 1]
