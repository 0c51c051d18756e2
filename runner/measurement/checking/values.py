"""The runner's own rule for a tensor that a call produced: its kind, and its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch

from runner.measurement.checking import accuracy
from runner.measurement.checking.accuracy import Limit
from runner.measurement.checking.layouts import order_of
from runner.measurement.checking.matching import Pair
from runner.measurement.checking.peers import OVER_BASELINE, Peer
from runner.measurement.checking.small_rows import lost_row, may_have_lost_a_row
from runner.measurement.checking.study import Study
from runner.measurement.checking.tolerance import Grade, grade_of_types, stated_tolerance
from runner.measurement.inputs.sets import InputSet
from runner.measurement.inputs.trees import is_float, is_whole
from runner.workload import DefaultTolerance, Findings

#: The baseline may be a less stable algorithm than the reference, which no input would show.
_BASELINES_TOLERANCE, _BASELINES_CEILING = 1e-2, 0.25
#: Values that the runner made up are there to show gross faults, such as an overflow.
_DERIVED_SLACK = 4
#: Such values saturate a softmax, and a fused backward pass then leaves noise where zero is right.
_DERIVED_GRADIENT_TOLERANCE = 0.25
_ROUNDINGS_OF_AN_UPDATE = 8


@dataclass
class BaselineRecord:
    """How the baseline did on a case. It outlasts the baseline, for rows that run after it."""

    #: By output.
    types: dict[str, torch.dtype] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    #: The names of the derived sets that it got right.
    passes: set[str] = field(default_factory=set)
    #: Whether its module's buffers and weights could be checked.
    shows_state: bool = False


@dataclass(frozen=True)
class Rule:
    """For one call's outcome on one set."""

    inputs: InputSet
    is_first_set: bool
    is_baseline: bool
    grade: Grade
    study: Study
    record: BaselineRecord
    #: Other right answers, each with its tensor of that name.
    peers: Callable[[str], Iterator[tuple[Peer, torch.Tensor]]]
    #: Whether the reference takes the trouble to lay out its output of this shape.
    is_laid_out: Callable[[tuple[int, ...]], bool]

    def judge(self, pair: Pair) -> Findings:
        if fault := accuracy.unlike(pair.got, pair.expected) or self._other_kind(pair):
            return Findings(wrong=fault)
        stated = stated_tolerance(pair, self.inputs.case, self.study.has_floats)
        limit = self._limit(pair, stated)
        found = accuracy.distance(pair.got, pair.expected, limit.least_rms)
        findings = accuracy.judged(found, pair.got, pair.expected, limit)
        # A stated tolerance binds on the job's own seed. A later set may be an unlucky one.
        may_widen = stated is None or (stated > 0 and not self.is_first_set)
        if findings.wrong and may_widen and not found.not_finite:
            limit = self._widened(pair, limit)
            findings = accuracy.judged(found, pair.got, pair.expected, limit)
        if findings.wrong and self._rounds_another_way(pair):
            return replace(findings, wrong="")
        if stated is None and limit.tolerance < found.error < _BASELINES_TOLERANCE:
            advice = (
                f"The case works in {self._grade(pair).name}. If less will do, say so with "
                "`precision`, or with the case's `tolerance`."
            )
            return replace(findings, wrong=f"{findings.wrong} {advice}")
        has_rows_to_check = not (findings.wrong or self.inputs.is_derived)
        if has_rows_to_check and may_have_lost_a_row(pair, found, limit.tolerance):
            peers = (tensor for _, tensor in self.peers(pair.name))
            may_cancel = self.is_baseline or pair.kind == "gradient"
            findings = replace(findings, wrong=lost_row(pair, limit.tolerance, peers, may_cancel))
        if not findings.wrong and findings.error and _misses_update(pair, findings.error, limit):
            return replace(findings, wrong="The update differs from the reference's.")
        return findings

    def _other_kind(self, pair: Pair) -> str:
        got, expected, wanted = pair.got, pair.expected, self.inputs.case.dtype
        if got.layout != expected.layout and pair.kind != "gradient":
            return f"The layout is {got.layout}, not {expected.layout}."
        if pair.kind != "output":
            return ""
        if order_of(got) != order_of(expected) and self.is_laid_out(tuple(expected.shape)):
            return (
                f"The strides are {list(got.stride())}, and the reference copies its output to "
                f"have {list(expected.stride())}."
            )
        # One float type can't be meant for the indices beside the values.
        is_index = pair.name and is_whole(expected) and is_whole(got)
        if wanted is None or (is_index and wanted.is_floating_point):
            wanted = self.record.types.get(pair.name, got.dtype)
            if got.dtype == expected.dtype or self.is_baseline:
                return ""
        return f"The type is {got.dtype}, not {wanted}." if got.dtype != wanted else ""

    def _rounds_another_way(self, pair: Pair) -> bool:
        """Integers made from floats may be off by one, as often as a rounding moves them."""
        is_own_rule = isinstance(self.inputs.case.tolerance, DefaultTolerance)
        if not (is_own_rule and is_whole(pair.got) and is_whole(pair.expected)):
            return False

        def apart(tensor: torch.Tensor) -> torch.Tensor:
            return (
                tensor.to_dense().long() - pair.expected.to_dense().to(tensor.device).long()
            ).abs()

        if pair.got.dtype == torch.bool or (own := apart(pair.got)).max() > 1:
            return False
        moved = (apart(tensor) for peer, tensor in self.peers(pair.name) if not peer.is_baseline)
        return any(own.count_nonzero() <= each.count_nonzero() for each in moved)

    def _types(self, pair: Pair) -> list[torch.dtype]:
        """Those that the case gives this output. A rival's own choice is not among them."""
        types = [pair.expected.dtype, self.inputs.case.dtype, self.record.types.get(pair.name)]
        if self.is_baseline:
            types.append(pair.got.dtype)
        if pair.kind in ("gradient", "part"):
            types += self.record.types.values()
        return [dtype for dtype in types if dtype is not None]

    def _grade(self, pair: Pair) -> Grade:
        return grade_of_types(self._types(pair), self.grade)

    def _limit(self, pair: Pair, stated: float | None) -> Limit:
        tolerance = stated
        if tolerance is None:
            tolerance = _BASELINES_TOLERANCE if self.is_baseline else self._grade(pair).tolerance
            if pair.got.is_floating_point() and pair.got.dtype in self._types(pair):
                tolerance = max(tolerance, torch.finfo(pair.got.dtype).eps / 2)
        least_rms = self.study.least_rms.get(pair.name, 0.0)
        if self.is_first_set:
            return Limit(tolerance, least_rms)
        if self.inputs.is_derived and pair.kind == "gradient":
            return Limit(max(tolerance, _DERIVED_GRADIENT_TOLERANCE), least_rms, math.inf)
        # A tolerance that one set meets must not fail by chance in one of hundreds.
        slack = 1 + 4 / math.sqrt(max(pair.expected.numel(), 1))
        slack *= _DERIVED_SLACK if self.inputs.is_derived else 1
        return Limit(tolerance * slack, least_rms, 2 * accuracy.LOCAL_SLACK * tolerance)

    def _widened(self, pair: Pair, limit: Limit) -> Limit:
        """To how far other right answers are from the reference's on these inputs."""
        baselines = OVER_BASELINE * self.record.errors.get(pair.name, 0.0)
        ceiling = max(self._grade(pair).ceiling, baselines)
        if self.inputs.is_derived:
            ceiling = math.inf
        elif self.is_baseline:
            ceiling = _BASELINES_CEILING
        tolerance, local = max(limit.tolerance, 0.0 if self.is_baseline else baselines), limit.local
        for peer, tensor in self.peers(pair.name):
            found = accuracy.distance(tensor, pair.expected, limit.least_rms)
            most = math.inf if peer.is_baseline else ceiling
            tolerance = max(tolerance, min(peer.factor * found.error, most))
            if found.error <= most:
                local = max(local, OVER_BASELINE * found.worst_value)
        return Limit(tolerance, limit.least_rms, local)


def _misses_update(pair: Pair, error: float, limit: Limit) -> bool:
    """A small step, as an optimizer takes, is within any tolerance of no step at all."""
    if pair.before is None:
        return False
    step = accuracy.distance(pair.before, pair.expected, limit.least_rms).error
    rounding = (
        _ROUNDINGS_OF_AN_UPDATE * torch.finfo(pair.got.dtype).eps if is_float(pair.got) else 1
    )
    most = min(step / 2, max(accuracy.LOCAL_SLACK * limit.tolerance * step, rounding))
    return bool(step) and error > most
