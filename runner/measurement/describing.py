"""The steps after the timing: find out which kernels ran, and decide the status."""

from __future__ import annotations

import gzip
from dataclasses import dataclass, replace

from runner.flags import Flag
from runner.measurement.checking.judge import Judge
from runner.measurement.checking.kernels import unmet
from runner.measurement.checking.rate import check_rate
from runner.measurement.device import ceilings, evidence
from runner.measurement.device.autotuners import autotuned
from runner.measurement.device.parts import time_by_part
from runner.measurement.entrants import Entrant, Result
from runner.measurement.inputs.caller import SLOW_CALL_S
from runner.measurement.inputs.trees import dense_tensors
from runner.measurement.timed_calls import Timed
from runner.measurement.timing.measurement import Measurement
from runner.measurement.timing.unchecked import copy_bandwidth
from runner.store.records import Status
from runner.workload import Case, Findings, Metric


@dataclass(frozen=True)
class Described:
    timed: Timed
    #: With the kernels that the evidence shows.
    measurement: Measurement
    findings: tuple[Findings, ...]


def work_of(case: Case, mode: str) -> tuple[float | None, float | None]:
    """The operations and the bytes of a mode, where the case says."""
    if mode == "forward":
        return case.flops, case.bytes
    if mode == "backward" or not case.backward_flops:
        return case.backward_flops, None
    return case.flops and case.flops + case.backward_flops, None


def describe(entrant: Entrant, timed: Timed, with_trace: bool) -> Described:
    caller, measured = timed.proof.caller, timed.measurement
    call = timed.last_call or caller.first_call()
    expected = {**call.call.expect, **entrant.expect}
    trace = with_trace or call.call.evidence is not None
    is_affordable = timed.subject.typical.wall_s < SLOW_CALL_S
    needs_evidence = trace or (not measured.kernels and (expected or is_affordable))
    if not call.kept and (needs_evidence or call.call.report or call.call.parts):
        caller.run(call)
    kernels: dict[str, int] | None = measured.kernels
    findings = []
    with caller.scope():
        if needs_evidence:
            if call.call.evidence:
                found = evidence.gather(call.call.evidence, caller.device, trace)
            else:
                found = evidence.of_one_call(call, caller.device, trace)
            kernels = found.kernels
            measured = replace(measured, kernels=kernels or {}, kernel_times_s=found.times_s)
            if found.trace:
                findings.append(Findings(files={"trace.json.gz": gzip.compress(found.trace, 3)}))
        if call.call.parts:
            measured = replace(measured, parts=time_by_part(call, call.call.parts, caller.device))
        if is_affordable and (chosen := autotuned(call.once)):
            findings.append(Findings(metrics={"autotuned": chosen}))
        findings.append(Findings(wrong=unmet(expected, kernels)))
        if call.call.report:
            findings.append(call.call.report())
    caller.rest()
    return Described(timed, measured, tuple(findings))


def decide(judge: Judge, entrant: Entrant, described: Described) -> Result:
    """The one place where a row that was timed gets its status."""
    timed, measured, sets = described.timed, described.measurement, judge.sets
    proof, first = timed.proof, sets.first
    findings = (*proof.findings, *described.findings)
    flops, moved = work_of(first.case, sets.problem.mode)
    types = {t.dtype for t in dense_tensors([first.varying.inputs, first.constant.inputs])}
    too_fast = check_rate(
        flops or 0, moved or 0, measured.median_s, sets.device, sets.problem.precision, types
    ).doubt
    doubts = [judge.oracle.doubt, judge.study.doubt, proof.doubt, timed.doubt]
    doubt = next(filter(None, doubts + [each.doubt for each in findings]), "")

    flags = [Flag.FALLBACK.because(each.fallback) for each in findings if each.fallback]
    if sets.fixed and sets.has_tensors and not timed.subject.needs_new_inputs:
        flags.append(Flag.FIXED_INPUTS.because(f"{sets.fixed}, so all samples are of one set"))
    if wrong := " ".join(each.wrong for each in findings if each.wrong):
        status, reason = Status.WRONG, wrong
    elif entrant.is_rival and (doubt or too_fast):
        status, reason = Status.UNPROVEN, doubt or too_fast
    else:
        status, reason = Status.OK, ""
        if too_fast:
            flags.append(Flag.OVER_LIMIT.because(too_fast))
        if doubt:
            flags.append(Flag.UNCHECKED.because(doubt))
        elif judge.oracle.is_baseline and entrant.is_baseline and not first.case.check:
            flags.append(
                Flag.UNCHECKED.because("the case has no reference; others must match this")
            )

    metrics = _shares(judge, measured, flops, moved, findings, proof.emulated)
    if proof.first.working_bytes:
        held = proof.input_bytes + entrant.loaded_bytes + proof.bind_bytes
        metrics["peak_memory_bytes"] = held + proof.first.working_bytes
    return Result(
        status=status,
        reason=reason,
        emulated=proof.emulated,
        findings=findings,
        flags=tuple(flags),
        measurement=replace(measured, metrics=measured.metrics | metrics),
        stages_s={**proof.bind_stages_s, **timed.stages_s},
    )


def _shares(
    judge: Judge,
    measured: Measurement,
    flops: float | None,
    moved: float | None,
    findings: tuple[Findings, ...],
    emulated: bool,
) -> dict[str, Metric]:
    """The rate as a share of a measured copy's, and of the card's full rate."""
    device, clock_mhz = judge.sets.device, measured.metrics.get("clock_mhz")
    shares: dict[str, Metric] = {}
    rate, full_rate = (flops or moved or 0) / measured.median_s, None
    if moved and not flops:
        if bandwidth := copy_bandwidth(device):
            shares["copy_pct"] = 100 * rate / bandwidth
        full_rate = ceilings.full_bandwidth(device)
    elif isinstance(clock_mhz, int | float) and not emulated:
        stated = (each.metrics.get("computes_in") for each in reversed(findings))
        precision = next(filter(None, stated), judge.sets.problem.precision)
        full_rate = ceilings.full_flops(device, str(precision), clock_mhz)
    read = next(filter(None, (each.metrics.get("read_bytes") for each in findings)), None)
    if isinstance(read, int) and (bandwidth := copy_bandwidth(device)):
        shares["bandwidth_pct"] = 100 * read / measured.median_s / bandwidth
    # In a burst, NVML's clock is too slow to say what the kernel ran at.
    if rate and full_rate and measured.regime == "sustained":
        shares["peak_pct"] = 100 * rate / full_rate
    return shares
