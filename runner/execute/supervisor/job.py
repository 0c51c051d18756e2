"""Runs a job's missing rows in workers, and starts a new worker whenever one is lost."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.config.schema import Config
from runner.execute.lock import gpu_lock
from runner.execute.messages import (
    Advanced,
    CallsTask,
    CaseFinished,
    CaseStarted,
    Failed,
    MeasureTask,
    Retired,
)
from runner.execute.position import ALL, Position
from runner.execute.provenance.record import Provenance
from runner.execute.supervisor.fork_client import ForkClient
from runner.observer import Observer
from runner.store.log import append_log
from runner.store.read import read_job
from runner.store.records import LOG, Row, RowKey, Status
from runner.store.write import appending_rows


@dataclass
class Supervisor:
    job: Path
    config: Config
    hardware: dict[str, Any]
    observer: Observer
    provenance: Provenance
    #: The indices of the cases whose reference or baseline died on values that the runner made up.
    fragile: list[int] = field(default_factory=list)

    def run(self, client: ForkClient, compiles_ahead: bool) -> None:
        with appending_rows(self.job) as self.append:
            self.stored = stored = read_job(self.job, self.observer.say)
            self.cases, self.missing = stored.plan.cases, stored.missing
            if compiles_ahead:
                self.compile_ahead(client)
            while self.missing:
                repeat = min(key.repeat for key in self.missing)
                with gpu_lock(self.hardware.get("uuid", ""), self.observer.say):
                    self.run_worker(client, repeat)
                if leaders := stored.missing - self.missing:
                    self.observer.expect(len(leaders))
                    self.missing |= leaders

    def compile_ahead(self, client: ForkClient) -> None:
        rows = [
            (index, key)
            for index, case in enumerate(self.cases)
            for key in case.row_keys()
            if key.params and key in self.missing
        ]
        if len(rows) < 2:
            return
        task, log = CallsTask(self.config, rows), client.scratch / "task.log"
        with gpu_lock(self.hardware.get("uuid", ""), self.observer.say):
            for done, _ in enumerate(client.run(task, log, self.config.timeout, self.config), 1):
                if done % math.ceil(len(rows) / 10) == 0:
                    self.observer.started(f"compiled {done} of {len(rows)} combinations")

    def missing_in(self, repeat: int) -> list[RowKey]:
        return [key for key in self.missing if key.repeat == repeat]

    def run_worker(self, client: ForkClient, repeat: int) -> None:
        position = Position(position_file := str(client.scratch / "position"))
        rows, missing = self.stored.rows, self.missing_in(repeat)
        task = MeasureTask(
            config=self.config,
            job=str(self.job.absolute()),
            cases=self.cases,
            missing=missing,
            failed=[r.key.first for r in rows if r.repeat == repeat and not r.status.has_time],
            timers=self.stored.timers,
            fragile=self.fragile,
            position_file=position_file,
        )
        # A worker that just exits, as after os._exit(0) in a kernel's wrapper, says nothing.
        failure: Failed | Retired = Failed(Status.CRASHED, "The worker exited before it was done.")
        for reply in client.run(task, self.job.absolute() / LOG, self.config.timeout, self.config):
            if isinstance(reply, CaseStarted):
                title = self.cases[reply.index].title
                self.observer.started(f"{self.config.workload['name']} {title}")
            elif isinstance(reply, Advanced):
                self.observer.advanced(reply.rows, reply.doing)
            elif isinstance(reply, CaseFinished):
                self.provenance.record(self.job, reply.imports, self.config)
                self.store(reply.rows)
            elif isinstance(reply, Failed | Retired) and not isinstance(failure, Retired):
                failure = reply
        if isinstance(failure, Retired) or not (left := self.missing_in(repeat)):
            return
        if position.is_on_made_up_values and not failure.killed:
            append_log(self.job, f"The case gets no made-up values from now on: {failure.reason}")
            self.fragile.append(position.case)
            return
        blamed = self.failed_rows(repeat, position.case, position.row, failure)
        if not blamed and len(left) == len(missing):
            blamed = self.failed_rows(repeat, ALL, ALL, failure)
        self.store(blamed)

    def failed_rows(self, repeat: int, at_case: int, at_row: int, failure: Failed) -> list[Row]:
        return [
            Row(
                workload=self.config.workload["name"],
                device=self.hardware["device"],
                device_name=self.hardware["device_name"],
                baseline=case.impls[0],
                status=failure.status,
                reason=failure.reason,
                killed=failure.killed,
                mode=self.config.mode,
                **key._asdict(),
            )
            for case_index, case in enumerate(self.cases)
            if at_case in (ALL, case_index)
            for row_index, first in enumerate(case.row_keys(repeat))
            if at_row in (ALL, row_index)
            for key in (first, first._replace(remeasured=True))
            if key in self.missing
        ]

    def store(self, rows: list[Row]) -> None:
        self.append(rows)
        self.stored.rows += rows
        self.missing -= {row.key for row in rows}
        for row in rows:
            name = f"{row.size} {row.impl}{row.params}"
            append_log(self.job, f"{name}: {row.status} {row.reason}".strip())
        self.observer.finished(len(rows))
