"""Runs a job's missing rows in workers, and starts a new worker whenever one is lost."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from runner.config.schema import Config
from runner.execute.lock import gpu_lock
from runner.execute.position import ALL, Position
from runner.execute.workers import Workers
from runner.store.read import read_job
from runner.store.records import LOG, Row, RowKey
from runner.store.write import ResultsFile, append_log


class Observer(Protocol):
    def started(self, description: str) -> None: ...
    def finished(self, rows: int) -> None: ...
    def say(self, text: str) -> None: ...


def run_job(
    job: Path, config: Config, hardware: dict[str, Any], workers: Workers, observer: Observer
) -> None:
    with ResultsFile(job) as results:
        supervisor = _Supervisor(job, config, hardware, results, observer)
        for repeat in range(config.repeats):
            while missing := supervisor.missing_in(repeat):
                with gpu_lock(hardware.get("uuid", ""), observer.say):
                    supervisor.run_worker(workers, repeat, missing)


class _Supervisor:
    def __init__(
        self,
        job: Path,
        config: Config,
        hardware: dict[str, Any],
        results: ResultsFile,
        observer: Observer,
    ) -> None:
        self.job, self.config, self.hardware = job.absolute(), config, hardware
        self.results, self.observer = results, observer
        stored = read_job(job, observer.say)
        self.cases, self.missing = stored.plan.cases, stored.missing

    def missing_in(self, repeat: int) -> list[RowKey]:
        return [key for key in self.missing if key.repeat == repeat]

    def run_worker(self, workers: Workers, repeat: int, missing: list[RowKey]) -> None:
        position_file = workers.scratch / "position"
        position = Position(position_file)
        position.set(ALL, ALL)
        request = {
            "task": "measure",
            "config": asdict(self.config),
            "job": str(self.job),
            "cases": [asdict(case) for case in self.cases],
            "repeat": repeat,
            "missing": missing,
            "position": str(position_file),
        }
        # A worker that just exits, as after os._exit(0) in a kernel's wrapper, says nothing.
        failure = {"status": "crashed", "failure": "The worker exited before it was done."}
        for message in workers.run(request, self.job / LOG, self.config.timeout):
            if "started" in message:
                case = self.cases[message["started"]]
                words = (self.config.workload["name"], case.precision, case.case, case.size)
                self.observer.started(" ".join(filter(None, words)))
            elif "rows" in message:
                self.store([Row(**row) for row in message["rows"]])
            else:
                failure = message
        if left := self.missing_in(repeat):
            progressed = len(left) < len(missing)
            blamed = self.failed_rows(repeat, position.get(), failure)
            if not blamed and not progressed:
                blamed = self.failed_rows(repeat, (ALL, ALL), failure)
            self.store(blamed)

    def failed_rows(
        self, repeat: int, position: tuple[int, int], failure: dict[str, Any]
    ) -> list[Row]:
        return [
            Row(
                workload=self.config.workload["name"],
                device=self.hardware["device"],
                device_name=self.hardware["device_name"],
                baseline=case.impls[0],
                status=failure["status"],
                reason=failure["failure"],
                **case.key(impl, repeat)._asdict(),
            )
            for case_index, case in enumerate(self.cases)
            for impl_index, impl in enumerate(case.impls)
            if position[0] in (ALL, case_index) and position[1] in (ALL, impl_index)
            if case.key(impl, repeat) in self.missing
        ]

    def store(self, rows: list[Row]) -> None:
        self.results.append(rows)
        self.missing -= {row.key for row in rows}
        for row in rows:
            append_log(self.job, f"{row.size} {row.impl}: {row.status} {row.reason}".strip())
        self.observer.finished(len(rows))
