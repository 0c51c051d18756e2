"""Hands a run's jobs to one of Hydra's launchers, such as submitit for Slurm."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path

import psutil
from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig

from runner.cli.runs import reopen, run_here, unfinished_jobs
from runner.cli.terminal import say
from runner.config.catalog import Catalog
from runner.config.errors import first_line
from runner.execute.workers import Workers
from runner.store.write import append_log
from runner.workload import BadInput

#: The launcher's own scripts and logs, inside the run directory.
LAUNCHER_FOLDER = ".launcher"


def uses_launcher(catalog: Catalog) -> bool:
    if not catalog.hydra_overrides:
        return False
    return not str(catalog.load([]).hydra.launcher._target_).endswith(".BasicLauncher")


def launch(run: Path, jobs: Sequence[Path], catalog: Catalog) -> None:
    folder = QuotedString(str(run.absolute() / LAUNCHER_FOLDER), Quote.single).with_quotes()
    config = catalog.load(
        [f"hydra.sweep.dir={folder}", "hydra.output_subdir=null", "hydra/job_logging=none"]
    )
    config.hydra.job.name = "runner"
    HydraConfig.instance().set_config(config)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(config_loader=catalog.loader, callbacks=Callbacks(config)),
        task_function=partial(_run_on_node, [job.absolute() for job in jobs]),
        config=config,
    )
    say(f"Submitting {len(jobs)} jobs. The launcher's logs are in {run / LAUNCHER_FOLDER}.")
    earlier_children = set(psutil.Process().children(recursive=True))
    try:
        with redirect_stdout(sys.stderr):  # submitit logs to standard output, which is for results.
            outcomes = launcher.launch([["hydra.job.name=runner"] for _ in jobs], initial_job_idx=0)
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome.status != JobStatus.COMPLETED:
                say(f"{job} failed: {first_line(outcome._return_value)}")
    except KeyboardInterrupt:
        for child in set(psutil.Process().children(recursive=True)) - earlier_children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        say("Jobs that a cluster has queued go on. On Slurm, scancel stops them.")
        raise
    except Exception as error:  # Whatever finished is still worth a summary.
        say(f"The launcher failed: {type(error).__name__}: {first_line(error)}")


def _run_on_node(jobs: list[Path], _: DictConfig) -> None:
    """The job's directory says all that is to be done, so a requeued job just resumes."""
    job = jobs[HydraConfig.get().job.num]
    try:
        with Workers() as workers:
            run_here(reopen(unfinished_jobs([job], trusted=True), workers), workers)
    except BadInput as error:
        append_log(job, str(error))
        raise
