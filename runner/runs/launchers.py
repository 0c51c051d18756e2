"""Where a run's jobs are measured. These two keep them on this machine."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from runner.config.catalog import Catalog
from runner.execute.messages import Surveyed
from runner.execute.provenance.record import Provenance
from runner.execute.supervisor.fork_client import ForkClient
from runner.execute.supervisor.job import Supervisor
from runner.observer import Observer
from runner.runs.jobs import OpenJob, move_job, note_hardware, reopen, write_summary
from runner.store.read import ignore, read_job
from runner.workload import BadInput


@dataclass
class Launcher:
    catalog: Catalog
    observer: Observer
    #: The `parallel` key: a count of jobs at once, or "all".
    parallel: str = "1"
    #: Whether the jobs get this machine's devices.
    is_local: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.provenance = Provenance(self.observer)

    def check(self, surveys: Sequence[Surveyed]) -> None:
        """Raise BadInput if the jobs can't be placed. Nothing has been written yet."""

    def launch(self, run: Path, jobs: Sequence[OpenJob], client: ForkClient) -> None:
        """Return once every job has ended."""
        raise NotImplementedError


class InTurn(Launcher):
    def launch(self, run: Path, jobs: Sequence[OpenJob], client: ForkClient) -> None:
        surveys = reopen(jobs, client, self.provenance)
        with self.observer.measuring(sum(len(read_job(job.path, ignore).missing) for job in jobs)):
            self.place([replace(j, found=s) for j, s in zip(jobs, surveys, strict=True)], client)

    def place(self, jobs: Sequence[OpenJob], client: ForkClient) -> None:
        for job in jobs:
            self.measure(job, client)

    def measure(self, job: OpenJob, client: ForkClient) -> None:
        assert job.found
        self.provenance.record(job.path, job.found.imports, job.config)
        note_hardware(job)
        hardware = job.found.environment["hardware"]
        try:
            supervisor = Supervisor(job.path, job.config, hardware, self.observer, self.provenance)
            supervisor.run(client, job.found.compiles_ahead)
        finally:
            write_summary(job.path)


@dataclass
class _Slot:
    """A GPU, or some cores."""

    device: str
    cores: Sequence[int] = ()
    client: ForkClient = field(default_factory=ForkClient)


class InParallel(InTurn):
    def check(self, surveys: Sequence[Surveyed]) -> None:
        self.slots(surveys)

    def slots(self, surveys: Sequence[Surveyed]) -> list[_Slot]:
        hardware = [found.environment["hardware"] for found in surveys]
        on_cpu = {each["device"] == "cpu" for each in hardware}
        if len(on_cpu) > 1:
            raise BadInput("parallel needs all jobs on GPUs, or all on the CPU. Split the sweep.")
        cores = sorted(os.sched_getaffinity(0))
        most = len(cores) if True in on_cpu else min(each["gpu_count"] for each in hardware)
        count = most if self.parallel == "all" else int(self.parallel)
        if count > most:
            kind = "cores" if True in on_cpu else "GPUs"
            raise BadInput(
                f"parallel={count} is more than the {most} {kind} here. Use parallel=all."
            )
        if False in on_cpu:
            return [_Slot(f"cuda:{index}") for index in range(count)]
        share = len(cores) // count
        return [_Slot("cpu", cores[index * share :][:share]) for index in range(count)]

    def place(self, jobs: Sequence[OpenJob], client: ForkClient) -> None:
        slots = self.slots([job.found for job in jobs if job.found])[: len(jobs)]
        waiting, failures = deque(jobs), list[BaseException]()
        ended = threading.Semaphore(0)

        def take() -> OpenJob | None:
            with suppress(IndexError):
                return waiting.popleft()
            return None

        def serve(slot: _Slot) -> None:
            try:
                if slot.cores:  # This thread's, which the fork server inherits.
                    os.sched_setaffinity(0, slot.cores)
                    slot.client.base_env = {"OMP_NUM_THREADS": str(len(slot.cores))}
                with slot.client:
                    while job := take():
                        self.measure(move_job(job, slot.device, slot.client), slot.client)
            except BaseException as error:
                failures.append(error)
            finally:
                ended.release()

        threads = [threading.Thread(target=serve, args=[slot], daemon=True) for slot in slots]
        try:
            for thread in threads:
                thread.start()
            for _ in threads:
                ended.acquire()
                if failures:
                    raise failures[0]
        finally:
            waiting.clear()
            for slot in slots:
                slot.client.abort()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(10)  # One that waits for another run's lock has nothing to save.
