"""Decides whether a call is right: its output, all of it written, and its inputs untouched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from runner.measurement import memory
from runner.measurement.accuracy import check_finite, compare
from runner.measurement.subject import Subject
from runner.measurement.tensors import Inputs
from runner.workload import Case, Findings

CHANGED_INPUTS = "The call changed its inputs."
#: A call that takes longer is not run more often than it must be.
SLOW_CALL_S = 1.0


class Checker:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.inputs = Inputs(case.inputs)
        self.has_reference = bool(case.check or case.reference)
        self.judge: Callable[[Any], Findings] = case.check or check_finite
        #: The most memory that was in use during the latest call.
        self.peak_bytes = 0

    def compute_reference(self) -> None:
        """A step of its own, as it is costly and wasted where every implementation is skipped."""
        case = self.case
        if case.reference and not case.check:
            reference = case.reference(*case.inputs)
            self.judge = partial(
                compare, reference=reference, tolerance=case.tolerance, dtype=case.dtype
            )

    def once(self, subject: Subject, poison: bool = True) -> tuple[Findings, set[int]]:
        memory.reset_peak(subject.device)
        output = subject.observe()
        self.peak_bytes = memory.peak(subject.device)
        changed = self.inputs.restore()
        findings = Findings(wrong=CHANGED_INPUTS) if changed else self.judge(output)
        return findings, self.inputs.poison(output) if poison else set()

    def thoroughly(self, subject: Subject) -> Findings:
        """Check until an output has landed on memory that an earlier one left poisoned."""
        findings, poisoned = self.once(subject)
        for _ in range(3):
            if findings.wrong:
                break
            findings, addresses = self.once(subject)
            if addresses <= poisoned or subject.typical.wall_s > SLOW_CALL_S:
                break
            poisoned |= addresses
        return findings

    def after_timing(self, subject: Subject) -> Findings:
        """Catch a call that goes wrong only after many runs."""
        if subject.typical.wall_s > SLOW_CALL_S:
            return Findings()
        findings, _ = self.once(subject)
        return replace(findings, wrong=findings.wrong and f"After timing: {findings.wrong}")
