"""Turns what was found into the row that is stored."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from statistics import median

from runner import secrets
from runner.execute.worker import private
from runner.files import write_atomically
from runner.measurement.entrants import Result
from runner.measurement.timing.cache import COLD_METHOD
from runner.store.columns import NAMES
from runner.store.records import ARTIFACTS, Row, Status
from runner.store.write import safe_name
from runner.workload import Findings


def enter_result(job: Path, row: Row, result: Result) -> None:
    row.status, row.reason, row.emulated = result.status, result.reason, result.emulated
    if measured := result.measurement:
        row.samples_s, row.timer, row.cache = measured.samples, measured.timer, measured.cache
        row.regime, row.stop, row.telemetry = measured.regime, measured.stop, measured.telemetry
        row.kernels, row.kernel_times_s = measured.kernels, measured.kernel_times_s
        row.parts = measured.parts
        row.cold_method = COLD_METHOD if row.cache == "cold" else ""
        row.flags += measured.flags
        row.metrics |= measured.metrics
    row.flags += result.flags
    enter_stages(row, result.stages_s)
    for findings in result.findings:
        enter_findings(job, row, findings)
    if clashes := [name for name in NAMES if name in row.metrics]:
        row.status = Status.ERROR
        row.reason = (
            f"The metric '{clashes[0]}' has the name of one of the runner's columns. Rename it."
        )
        row.metrics = {name: value for name, value in row.metrics.items() if name not in clashes}


def enter_stages(row: Row, seconds: Mapping[str, list[float]]) -> None:
    row.stages_s |= seconds
    row.metrics |= {f"{name}_s": median(times) for name, times in seconds.items()}


def enter_findings(job: Path, row: Row, findings: Findings) -> None:
    if findings.error is not None:
        row.error = float(findings.error)
    row.metrics |= findings.metrics
    for name, content in findings.files.items():
        parts = (row.precision, row.case, row.size, row.impl + row.params, row.repeat or "", name)
        file_name = "-".join(safe_name(str(part)) for part in parts if part)[-200:]
        (job / ARTIFACTS).mkdir(exist_ok=True)
        write_atomically(
            job / ARTIFACTS / file_name, secrets.blanked(content, private.credentials())
        )
        row.artifacts.append(f"{ARTIFACTS}/{file_name}")


def hide_secrets(row: Row) -> None:
    """In what a workload or an exception may have put into it."""
    values = private.credentials()
    texts = secrets.map_texts(
        lambda t: secrets.hidden(t, values), [row.reason, row.flags, row.metrics]
    )
    row.reason, row.flags, row.metrics = texts
