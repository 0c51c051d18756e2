"""Hands a run's jobs to one of Hydra's launchers, such as submitit for Slurm."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from runner.config.catalog import Catalog
from runner.config.errors import first_line
from runner.config.hydra_internals import Callbacks
from runner.execute.supervisor.fork_client import ForkClient
from runner.observer import Observer
from runner.runs.jobs import OpenJob, unfinished_jobs
from runner.runs.launchers import InTurn, Launcher
from runner.store.log import append_log
from runner.workload import BadInput

#: The launcher's own scripts and logs, inside the run directory.
LAUNCHER_FOLDER = ".launcher"
_POLL_S = 2.0


class HydraPlugin(Launcher):
    is_local = False

    def launch(self, run: Path, jobs: Sequence[OpenJob], client: ForkClient) -> None:
        say, earlier = self.observer.say, _submitted(run)
        say(f"Submitting {len(jobs)} jobs. The launcher's logs are in {run / LAUNCHER_FOLDER}.")
        _export_credentials(jobs)
        earlier_children = set(psutil.Process().children(recursive=True))
        # submitit waits for its jobs in order. It gives up at the first that is lost, or waits for
        # that one forever, so we ask the scheduler ourselves.
        waiter = threading.Thread(
            target=self.submit, args=(self.plugin(run, jobs), jobs), daemon=True
        )
        try:
            with redirect_stdout(sys.stderr):  # submitit logs there, and that is for results.
                waiter.start()
                while waiter.is_alive() and len(_submitted(run) - earlier) < len(jobs):
                    waiter.join(0.2)
                while live_jobs(run):
                    waiter.join(_POLL_S) if waiter.is_alive() else time.sleep(_POLL_S)
                waiter.join(_POLL_S)
        except KeyboardInterrupt:
            for child in set(psutil.Process().children(recursive=True)) - earlier_children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            say("Jobs that a cluster has queued go on. On Slurm, scancel stops them.")
            raise

    def plugin(self, run: Path, jobs: Sequence[OpenJob]) -> Any:
        folder = QuotedString(str(run.absolute() / LAUNCHER_FOLDER), Quote.single).with_quotes()
        config = self.catalog.load(
            [f"hydra.sweep.dir={folder}", "hydra.output_subdir=null", "hydra/job_logging=none"]
        )
        config.hydra.job.name = "runner"
        HydraConfig.instance().set_config(config)
        return Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self.catalog.loader, Callbacks(config)),
            task_function=partial(_run_on_node, [job.path.absolute() for job in jobs]),
            config=config,
        )

    def submit(self, plugin: Any, jobs: Sequence[OpenJob]) -> None:
        try:
            outcomes = plugin.launch([["hydra.job.name=runner"] for _ in jobs], initial_job_idx=0)
        except Exception as error:  # Whatever finishes is still worth a summary.
            self.observer.say(f"The launcher says: {type(error).__name__}: {first_line(error)}")
            return
        for job, outcome in zip(jobs, outcomes, strict=True):
            try:
                outcome.return_value  # noqa: B018 (It raises what the job raised.)
            except Exception as error:
                self.observer.say(f"{job.path} failed: {first_line(error)}")


def _export_credentials(jobs: Sequence[OpenJob]) -> None:
    """No file holds them, so a job gets them with the environment that it is submitted from."""
    given = {item for job in jobs for item in job.config.secrets.items()}
    if len(dict(given)) < len(given):
        raise BadInput("With a launcher, a credential can't be swept. Start a run for each value.")
    os.environ.update(given)


def wait_for_submitted(run: Path, observer: Observer) -> None:
    """Before a resume, which would measure the rows that those jobs are about to write."""
    if live := live_jobs(run):
        observer.say(f"Waiting for jobs that are still queued or running: {' '.join(sorted(live))}")
    while live_jobs(run):
        time.sleep(_POLL_S)


def _submitted(run: Path) -> set[str]:
    """The scheduler's IDs, which submitit puts in the names of its files."""
    names = (file.name for file in run.glob(f"{LAUNCHER_FOLDER}/.submitit/*/*_submitted.pkl"))
    return {match[1] for name in names if (match := re.fullmatch(r"(\d{1,9}(?:_\d+)?)_\D+", name))}


def live_jobs(run: Path) -> set[str]:
    """submitit's `Job` can't tell: it needs Slurm's accounting, or to have started the process."""
    ids, live = _submitted(run), set()
    for name in filter(str.isdecimal, ids):  # submitit_local's are process IDs.
        with suppress(psutil.Error):
            if f"{run.absolute().name}/{LAUNCHER_FOLDER}" in " ".join(
                psutil.Process(int(name)).cmdline()
            ):
                live.add(name)
    if (
        ids - live
        and shutil.which("squeue")
        and any(run.glob(f"{LAUNCHER_FOLDER}/.submitit/*/*.sh"))
    ):
        command = ["squeue", "--me", "--noheader", "--array", "--format=%i"]
        queue = subprocess.run(command, capture_output=True, text=True)
        # A scheduler that doesn't answer has not said that they ended.
        live |= ids if queue.returncode else ids.intersection(queue.stdout.split())
    return live


def _run_on_node(jobs: list[Path], _: DictConfig) -> None:
    """The job's directory says all that is to be done, so a requeued job just resumes."""
    job, log = jobs[HydraConfig.get().job.num], Observer()
    log.say = partial(append_log, job)  # type: ignore[method-assign]
    # submitit ignores scancel's SIGTERM, and we would then blame a kernel for its worker's death.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with ForkClient() as client:
            InTurn(Catalog(), log).launch(job, unfinished_jobs([job], True, log), client)
    except BadInput as error:
        log.say(str(error))
        raise
