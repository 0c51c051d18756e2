"""One case: checks and times its implementations, and fills in their rows. Runs in a worker."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

from runner.config.schema import Config
from runner.execute.faults import Blame
from runner.execute.row_facts import record, record_stages, work_of
from runner.flags import Flag
from runner.measurement import ceilings, checks, evidence, memory
from runner.measurement.cache import COLD_METHOD
from runner.measurement.calls import BoundCall
from runner.measurement.inputs import ENLARGEMENT, NO_INPUTS, InputSets
from runner.measurement.judge import Judge
from runner.measurement.measure import Measurement, Method, measure_trials
from runner.measurement.memoizing import remembers
from runner.measurement.scope import Isolation, Wrong
from runner.measurement.supply import CheckedSupply, StartAgain
from runner.measurement.trees import dense_tensors
from runner.measurement.trial import SLOW_CALL_S, Trial
from runner.policies import Fixed
from runner.store.records import Row, Status
from runner.workload import Findings, Implementation, Skip

#: A row whose error is this many times the baseline's is flagged.
_FAR_LESS_PRECISE = 8


@dataclass(eq=False, kw_only=True)
class RowTrial(Trial):
    """A trial with its row. It is out once the row is no longer `ok`."""

    scope: Isolation
    impl: Implementation
    row: Row
    #: The memory that `load` left in use.
    loaded_bytes: int = 0
    #: The count that `Call.samples` asks for.
    protocol: int | None = None
    errors: dict[str, float] = field(default_factory=dict)


@dataclass
class Baseline:
    """How the baseline did on a case, for rows that run after it."""

    errors: dict[str, float] = field(default_factory=dict)
    passes_larger: bool = False


class CaseRun:
    def __init__(
        self, config: Config, job: Path, sets: InputSets, trials: list[RowTrial], blame: Blame
    ) -> None:
        self.config, self.job, self.sets = config, job, sets
        self.trials, self.blame = trials, blame
        self.device, self.case = sets.workload.device, sets.latest.case
        self.judge = Judge(sets, config.mode)
        if config.mode != "forward" and not self.judge.uses_reference:
            raise Skip("Gradients can't be checked, as the case has no reference.")
        binds = {trial: partial(trial.impl.bind, sets.problem) for trial in trials}
        self.supply = CheckedSupply(sets, self.judge, binds)  # type: ignore[arg-type]

    def run(self, method: Method, baseline: Baseline, has_others: bool) -> None:
        """`has_others` says whether the case has any row besides the baseline's."""
        try:
            self.each(self.bind)
            self.each(self.check)
            for trial in self.still_in():
                if trial.protocol is not None:
                    self.time([trial], replace(method, policy=Fixed(trial.protocol, 0)))
            self.time([trial for trial in self.still_in() if trial.protocol is None], method)
            self.each(self.conclude)
            if has_others:
                self.compare_with(baseline)
        finally:
            for trial in self.trials:
                self.supply.drop(trial)

    def still_in(self) -> list[RowTrial]:
        return [trial for trial in self.trials if trial.row.status == Status.OK]

    def each(self, step: Callable[[RowTrial], None]) -> None:
        for trial in self.still_in():
            with self.blamed():
                trial.scope.announce()
                step(trial)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put a failure in the row of the trial whose turn it was."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if self.blame.row is None:
                raise
            self.blame.row.status, self.blame.row.reason = self.blame.classify(error)
        for trial in self.trials:
            if trial.row.status != Status.OK:
                self.supply.drop(trial)

    def bind(self, trial: RowTrial) -> None:
        with self.supply.rehearsal(trial, run_first=False) as bound:
            trial.row.emulated, trial.protocol = bool(bound.call.emulated), bound.call.samples
        trial.row.flops, trial.row.bytes = work_of(self.case, self.config.mode)
        record_stages(trial.row, trial.scope.take_stages())

    def check(self, trial: RowTrial) -> None:
        row, supply = trial.row, self.supply
        with supply.rehearsal(trial, run_first=False) as bound:
            outcome, working_bytes = checks.observed(supply, trial, bound)
            row.metrics["first_call_s"] = trial.observations[0].wall_s
            verdict = checks.first_verdict(supply, trial, bound, outcome, row.name == row.baseline)
            trial.errors = verdict.errors
            record(self.job, row, verdict.findings)
            if row.status == Status.OK and trial.protocol is None:
                working_bytes = checks.observed(supply, trial, bound)[1]
                if trial.typical.wall_s < SLOW_CALL_S:
                    checks.check_repeats(supply, trial, bound, outcome)
                    checks.check_allocations(supply, trial, bound)
            if working_bytes:
                held = trial.loaded_bytes + supply.accounts[trial].bind_bytes + working_bytes
                row.metrics["peak_memory_bytes"] = bound.copy.nbytes + bound.constant.nbytes + held

    def time(self, trials: list[RowTrial], method: Method) -> None:
        """Interleave the trials' samples. If one fails, start again without it."""
        while trials := [trial for trial in trials if trial.row.status == Status.OK]:
            with self.blamed(), suppress(StartAgain):
                try:
                    return self.try_timing(trials, method)
                except (StartAgain, Wrong, Skip):
                    raise
                except Exception as error:
                    self.excuse(error)
                    raise
        return None

    def excuse(self, error: Exception) -> None:
        """Start again where the calls that were prepared ahead may be the cause."""
        if not memory.is_out_of_memory(error):
            for trial in (trial for trial in self.trials if trial.row is self.blame.row):
                self.supply.rule_out_interference(trial)
        elif self.supply.spare_bytes:
            self.supply.spare_bytes = 0
            for trial in self.trials:
                self.supply.make_room(trial)
            raise StartAgain

    def try_timing(self, trials: list[RowTrial], method: Method) -> None:
        for trial in trials:
            trial.scope.take_stages()
        self.supply.forget_samples(trials)
        start = perf_counter()
        measurements = measure_trials(trials, self.supply, method)
        cost_s = (perf_counter() - start) / len(trials)
        stages = [trial.scope.take_stages() for trial in trials]
        found = [t for t in trials if not t.remembers and remembers(self.supply, t)]
        for trial in found:
            trial.remembers = True
        if found:
            raise StartAgain
        for trial, measured, seconds in zip(trials, measurements, stages, strict=True):
            self.record_timing(trial, measured)
            record_stages(trial.row, seconds)
            trial.row.metrics["sampling_s"] = cost_s

    def record_timing(self, trial: RowTrial, measured: Measurement) -> None:
        row, account = trial.row, self.supply.accounts[trial]
        row.samples_s, row.timer, row.cache = measured.samples, measured.timer, measured.cache
        row.regime, row.stop, row.kernels = measured.regime, measured.stop, measured.kernels
        row.cold_method = COLD_METHOD if row.cache == "cold" else ""
        row.flags += measured.flags
        counts = {"input_sets": len(account.seeds), "verified_calls": account.verified}
        row.metrics = counts | row.metrics | measured.metrics
        row.telemetry, row.pace = measured.telemetry, measured.pace
        if trial.protocol is not None:
            row.metrics["warmup_s"] = row.metrics["first_call_s"]
        row.kernel_times_s = {name: median(each) for name, each in trial.kernel_times_s.items()}
        if trial.remembers:
            cause = "it does less on inputs that it has seen, so each sample is a call on new ones"
            row.flags.append(Flag.REMEMBERS.because(f"{cause}. Do any set-up in `bind`"))
        if account.near_misses:
            counts_text = f"{account.near_misses} of {account.verified} timed calls"
            row.flags.append(
                Flag.NEAR_MISS.because(f"{counts_text} were over the tolerance, by little")
            )

    def conclude(self, trial: RowTrial) -> None:
        row, case = trial.row, self.case
        with self.supply.rehearsal(trial) as bound, trial.scope():
            self.gather_evidence(trial, bound)
            if bound.call.report:
                record(self.job, row, bound.call.report())
        row.flags += self.judge.flags
        if not (case.check or case.reference):
            row.flags.append(Flag.UNCHECKED.because("the workload has no reference"))
        elif self.sets.fixed and (self.sets.fixed != NO_INPUTS or case.reference):
            cause = f"{self.sets.fixed}, so a call that keeps its answer may go unnoticed"
            row.flags.append(Flag.FIXED_INPUTS.because(cause))
        ceilings.add_shares(row, self.device)
        inputs = dense_tensors([self.sets.latest.varying.inputs, self.sets.latest.constant.inputs])
        row.flags += ceilings.limit_flags(row, self.device, {tensor.dtype for tensor in inputs})

    def gather_evidence(self, trial: RowTrial, bound: BoundCall) -> None:
        row, call = trial.row, bound.call
        expected = {**call.expect, **self.config.workload["expect"].get(row.impl, {})}
        trace = self.config.trace or call.evidence is not None
        affordable = trial.typical.wall_s < SLOW_CALL_S

        def one_call(probe: evidence.Probe) -> None:
            bound.reset()
            with probe():
                bound.run()

        kernels: dict[str, int] | None = row.kernels
        if trace or (not kernels and (expected or affordable)):
            found = evidence.gather(call.evidence or one_call, self.device, trace)
            kernels, row.kernels = found.kernels, found.kernels or {}
            row.kernel_times_s = found.times_s
            if found.trace:
                record(
                    self.job, row, Findings(files={"trace.json.gz": gzip.compress(found.trace, 3)})
                )
        record(self.job, row, Findings(wrong=evidence.unmet(expected, kernels)))

    def compare_with(self, baseline: Baseline) -> None:
        """Flag what is right by the case, and yet falls short of the baseline."""
        larger = None
        for trial in self.still_in():
            row, is_baseline = trial.row, trial.row.name == trial.row.baseline
            if is_baseline:
                baseline.errors = trial.errors
            for name, error in trial.errors.items():
                if error > _FAR_LESS_PRECISE * baseline.errors.get(name, error):
                    errors = f"is {error:.1e}, and the baseline's {baseline.errors[name]:.1e}"
                    cause = f"the error {f'of {name.lower()} ' if name else ''}{errors}"
                    row.flags.append(Flag.IMPRECISE.because(cause))
                    break
            has_own_rule = self.case.check or self.case.compare
            can_tell = self.case.reference and not has_own_rule and trial.protocol is None
            if can_tell and (is_baseline or baseline.passes_larger):
                if not (larger := larger or checks.enlarged(self.supply)):
                    continue
                fault = checks.fault_on(self.supply, trial, larger)
                if is_baseline:
                    baseline.passes_larger = not fault
                elif fault:
                    cause = f"the baseline is right on {ENLARGEMENT}× the inputs, and this isn't"
                    row.flags.append(Flag.LARGE_VALUES.because(f"{cause}. {fault}"))
