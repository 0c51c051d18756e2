"""One case: checks and times its rival implementations, and makes their rows. Runs in a worker."""

from __future__ import annotations

import gzip
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import torch

from runner.config.schema import Config, IterationsConfig
from runner.measurement import ceilings, evidence, memory
from runner.measurement.checks import CHANGED_INPUTS, SLOW_CALL_S, Checker
from runner.measurement.device import synchronize
from runner.measurement.stages import Stages
from runner.measurement.subject import Subject
from runner.measurement.switches import Switches
from runner.measurement.timing import Measurement, Method, time_rivals
from runner.store.records import ARTIFACTS, Row
from runner.store.write import safe_name, write_atomically
from runner.workload import BadInput, Call, Case, Findings, Implementation, Problem, Skip


class DeviceLost(Exception):
    """A fault has poisoned the CUDA context, so nothing more can run in this process."""


def classify(error: BaseException, device: torch.device) -> tuple[str, str]:
    """The status and reason of the row that `error` ends. Its traceback goes to the log."""
    if not isinstance(error, Skip):
        traceback.print_exception(error)
    try:
        synchronize(device)
    except RuntimeError as fault:
        raise DeviceLost(str(fault).splitlines()[0]) from None
    message = " ".join(str(error).split())[:600]
    if isinstance(error, Skip):
        return "skipped", message
    if memory.is_out_of_memory(error):
        return "oom", ". ".join(message.split(". ")[:3]) or "Out of memory."
    named = not isinstance(error, BadInput)
    return "error", f"{type(error).__name__}: {message}" if named else message


@dataclass(eq=False)
class Entrant:
    """An implementation's part in a case. It is out once its row is no longer `ok`."""

    impl: Implementation
    row: Row
    #: Tells the supervisor whom to blame for a crash or a hang.
    announce: Callable[[], None]
    stages: Stages
    #: The memory that `load` and `bind` left in use.
    held_bytes: int = 0
    call: Call = field(init=False)
    subject: Subject = field(init=False)


class Contest:
    def __init__(
        self, config: Config, job: Path, device: torch.device, problem: Problem, case: Case
    ) -> None:
        self.config, self.job, self.device = config, job, device
        self.problem, self.case = problem, case
        self.switches, self.checker = Switches(), Checker(case)
        self.method = Method(config.timer, config.cache, config.iterations)
        self.current: Entrant | None = None

    def run(self, entrants: list[Entrant], announce_case: Callable[[], None]) -> None:
        self.each(entrants, self.bind)
        if not still_in(entrants):
            return
        announce_case()
        self.switches.restore()
        self.checker.compute_reference()
        self.each(entrants, self.check)
        for entrant in still_in(entrants):
            if entrant.call.samples is not None:
                self.time([entrant])
        self.time([entrant for entrant in still_in(entrants) if entrant.call.samples is None])
        self.each(entrants, self.conclude)

    def each(self, entrants: list[Entrant], step: Callable[[Entrant], None]) -> None:
        for entrant in still_in(entrants):
            self.take_turn(entrant)
            with self.blame():
                step(entrant)

    def take_turn(self, entrant: Entrant) -> None:
        if entrant is not self.current:
            self.switches.restore()
        self.current = entrant
        entrant.announce()
        entrant.stages.activate()

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Put an exception in the row of the entrant whose turn it was."""
        try:
            yield
        except (Exception, SystemExit) as error:
            assert self.current
            self.current.row.status, self.current.row.reason = classify(error, self.device)
            self.checker.inputs.restore()

    def bind(self, entrant: Entrant) -> None:
        before = memory.in_use(self.device)
        entrant.call = entrant.impl.bind(self.problem, self.case)
        entrant.held_bytes += memory.in_use(self.device) - before
        entrant.subject = Subject(entrant.call.run, self.device, lambda: self.take_turn(entrant))
        entrant.row.emulated = entrant.call.emulated
        entrant.row.flops, entrant.row.bytes = self.case.flops, self.case.bytes
        record_stages(entrant.row, entrant.stages.take())

    def check(self, entrant: Entrant) -> None:
        subject, row = entrant.subject, entrant.row
        before = memory.in_use(self.device)
        if entrant.call.samples is None:
            findings = self.checker.thoroughly(subject)
        else:
            findings, _ = self.checker.once(subject, poison=False)
        row.metrics["first_call_s"] = subject.observations[0].wall_s
        if self.checker.peak_bytes:
            working = max(entrant.held_bytes + self.checker.peak_bytes - before, 0)
            row.metrics["peak_memory_bytes"] = self.checker.inputs.nbytes + working
        if not self.checker.has_reference:
            row.flags.append("unchecked: the workload has no reference")
        self.record(row, findings)

    def time(self, entrants: list[Entrant]) -> None:
        """Interleave the entrants' samples. If one fails, start again without it."""
        while entrants := still_in(entrants):
            for entrant in entrants:
                entrant.subject = entrant.subject.unsampled()
                entrant.stages.take()
            self.take_turn(entrants[0])
            with self.blame():
                measurements = time_rivals([e.subject for e in entrants], self.method_of(entrants))
                if self.checker.inputs.restore():
                    self.find_who_changes_inputs(entrants)
                    return
                for entrant, measurement in zip(entrants, measurements, strict=True):
                    self.record_timing(entrant, measurement)
                return

    def method_of(self, entrants: list[Entrant]) -> Method:
        if (count := entrants[0].call.samples) is None:
            return self.method
        return replace(self.method, iterations=IterationsConfig("protocol", count=count, warmup=0))

    def find_who_changes_inputs(self, entrants: list[Entrant]) -> None:
        if len(entrants) == 1:
            self.record(entrants[0].row, Findings(wrong=f"During timing: {CHANGED_INPUTS}"))
            return
        for entrant in entrants:
            entrant.row.flags.append("not-interleaved: an implementation changed the inputs")
            self.time([entrant])

    def record_timing(self, entrant: Entrant, measured: Measurement) -> None:
        row = entrant.row
        row.samples_s, row.timer, row.cache = measured.samples, measured.timer, measured.cache
        row.regime, row.stop, row.kernels = measured.regime, measured.stop, measured.kernels
        row.flags += measured.flags
        row.metrics |= measured.metrics
        row.telemetry = measured.telemetry
        if entrant.call.samples is not None:
            row.metrics["warmup_s"] = row.metrics["first_call_s"]
        record_stages(row, entrant.stages.take())

    def conclude(self, entrant: Entrant) -> None:
        row, call = entrant.row, entrant.call
        if call.samples is None:
            self.record(row, Findings(wrong=self.checker.after_timing(entrant.subject).wrong))
        self.gather_evidence(entrant)
        if call.report:
            self.record(row, call.report())
        self.compare_with_ceilings(row)

    def gather_evidence(self, entrant: Entrant) -> None:
        row, call = entrant.row, entrant.call
        expected = {**call.expect, **self.config.workload["expect"].get(row.impl, {})}
        trace = self.config.trace or call.evidence is not None
        affordable = entrant.subject.typical.wall_s < SLOW_CALL_S

        def one_call(probe: evidence.Probe) -> None:
            with probe():
                call.run()

        kernels: dict[str, int] | None = row.kernels
        if trace or (not kernels and (expected or affordable)):
            found = evidence.gather(call.evidence or one_call, self.device, trace)
            kernels, row.kernels = found.kernels, found.kernels or {}
            if found.trace:
                self.record(row, Findings(files={"trace.json.gz": gzip.compress(found.trace, 3)}))
        self.record(row, Findings(wrong=evidence.unmet(expected, kernels)))

    def compare_with_ceilings(self, row: Row) -> None:
        time_s, clock_mhz = median(row.samples_s), row.metrics.get("clock_mhz")
        work, full_rate = row.flops or row.bytes or 0, None
        if row.bytes and not row.flops:
            if bandwidth := ceilings.copy_bandwidth(self.device):
                row.metrics["copy_pct"] = 100 * row.bytes / time_s / bandwidth
            full_rate = ceilings.full_bandwidth(self.device)
        elif isinstance(clock_mhz, int | float) and not row.emulated:
            full_rate = ceilings.full_flops(self.device, row.precision, clock_mhz)
        # In a burst, NVML's clock is too slow to say what the kernel ran at.
        if work and full_rate and row.regime == "sustained":
            row.metrics["peak_pct"] = 100 * work / time_s / full_rate

    def record(self, row: Row, findings: Findings) -> None:
        if findings.wrong:
            row.status, row.reason = "wrong", f"{row.reason} {findings.wrong}".strip()
        if findings.error is not None:
            row.error = float(findings.error)
        row.metrics |= findings.metrics
        for name, content in findings.files.items():
            parts = (row.precision, row.case, row.size, row.impl, row.repeat or "", name)
            file_name = "-".join(safe_name(str(part)) for part in parts if part)[-200:]
            (self.job / ARTIFACTS).mkdir(exist_ok=True)
            write_atomically(self.job / ARTIFACTS / file_name, content)
            row.artifacts.append(f"{ARTIFACTS}/{file_name}")


def record_stages(row: Row, seconds: dict[str, list[float]]) -> None:
    row.stages_s |= seconds
    row.metrics |= {f"{name}_s": median(times) for name, times in seconds.items()}


def still_in(entrants: list[Entrant]) -> list[Entrant]:
    return [entrant for entrant in entrants if entrant.row.status == "ok"]
