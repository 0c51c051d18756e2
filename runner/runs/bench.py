"""A run of functions that live in the caller's own process, as in a notebook."""

from __future__ import annotations

import contextvars
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from runner.config.catalog import Catalog
from runner.config.config_files import saved_text
from runner.config.errors import unknown
from runner.config.layering import Layers
from runner.config.schema import Config
from runner.config.settings import Setting
from runner.config.sweeps import Job
from runner.execute.lock import gpu_lock
from runner.execute.messages import Surveyed
from runner.execute.provenance.environment import describe_machine
from runner.execute.worker.faults import WorkerSpoiled
from runner.execute.worker.inline import device_of
from runner.execute.worker.job import JobRun
from runner.execute.worker.loading import BENCH, LoadedWorkload
from runner.measurement.device.identity import gpu_uuid
from runner.measurement.inputs.seeds import random_state_kept
from runner.measurement.inputs.trees import tensors_in
from runner.observer import Observer
from runner.runs.jobs import plan_of, write_summary
from runner.store.read import StoredJob
from runner.store.snapshot import Imports
from runner.store.write import appending_rows, new_run_directory, run_name, write_job
from runner.workload import BadInput, Case, Problem, Workload

_JOB_KEYS = ("precision", "timer", "cache", "iterations", "mode", "seed", "label", "out")
_CASE_KEYS = tuple(field.name for field in fields(Case) if field.name not in ("inputs", "kwargs"))
#: The fields of `Case` that may be functions of a size's lengths.
_WORK_KEYS = ("flops", "backward_flops", "bytes")
_KEYS = (*_JOB_KEYS, *_CASE_KEYS, "sizes", "params")


class _Functions(Workload):
    def __init__(
        self, impls: Mapping[str, Any], inputs: Callable[..., Any], keys: Mapping[str, Any]
    ) -> None:
        self.impls, self.inputs, self.keys = impls, inputs, keys

    def implementations(self) -> Mapping[str, Any]:
        return self.impls

    def case(self, problem: Problem) -> Case:
        lengths = problem.shape if "sizes" in self.keys else ()
        inputs, given = (
            self.inputs(*lengths),
            {k: self.keys[k] for k in _CASE_KEYS if k in self.keys},
        )
        given |= {key: given[key](*lengths) for key in _WORK_KEYS if callable(given.get(key))}
        return Case(inputs=inputs if isinstance(inputs, tuple) else (inputs,), **given)


def bench(
    impls: Mapping[str, Any], inputs: Callable[..., Any], keys: dict[str, Any], observer: Observer
) -> Path:
    if not isinstance(impls, Mapping) or not impls:
        raise BadInput('bench takes functions by name, as in {"old": f, "new": g}.')
    if not callable(inputs):
        raise BadInput("inputs must be a function that returns a new tuple each time it is called.")
    if strangers := sorted(keys.keys() - set(_KEYS)):
        raise BadInput(unknown("argument", strangers[0], _KEYS))
    keys = {key: value for key, value in keys.items() if value is not None}
    workload = _Functions({str(name): impl for name, impl in impls.items()}, inputs, keys)
    with random_state_kept():
        device, config = _configure(inputs, keys)
    return run_here(config, device, lambda: LoadedWorkload(config, workload, device), observer)


def run_here(
    config: Config, device: torch.device, load: Callable[[], LoadedWorkload], observer: Observer
) -> Path:
    """One job, with no worker."""
    on_device = torch.cuda.device(device if device.type == "cuda" else -1)
    with random_state_kept(), on_device, gpu_lock(gpu_uuid(device), observer.say):
        loaded = load()
        run = Path(os.path.expanduser(config.out)) / run_name(config.workload["name"])
        found = Surveyed(loaded.cases, describe_machine(device), Imports(), "", "")
        stored = StoredJob(run, replace(plan_of(Job(config), 0, found), in_process=True), [])
        with new_run_directory(run) as draft:
            write_job(draft, saved_text(config), stored.plan, found.environment | {"source": {}})
        contextvars.copy_context().run(_measure, JobRun(loaded, run), stored)
    write_summary(run)
    return run


def _measure(job: JobRun, stored: StoredJob) -> None:
    try:
        with appending_rows(stored.path) as append:
            while missing := list(stored.missing):  # Leaders among params come second.
                for _, rows in job.rows(missing, lambda index: None):
                    append(rows)
                    stored.rows += rows
    except WorkerSpoiled as error:
        keys = job.loaded.cases[job.position.case].row_keys()
        culprit = keys[error.row].impl if 0 <= error.row < len(keys) else "The inputs or reference"
        raise RuntimeError(f"{culprit}: {error} Restart this process.") from None


def _configure(inputs: Callable[..., Any], keys: Mapping[str, Any]) -> tuple[torch.device, Config]:
    """The device, the precision and, without `sizes`, the size are those of the first input."""

    def config_of(settings: Mapping[str, Any]) -> Config:
        named = {"workload._target_": BENCH, "workload.name": "bench", **settings}
        given = [
            Setting(tuple(k.split(".")), value, "force", "bench") for k, value in named.items()
        ]
        return Layers(Catalog(), saved=False).config(given)

    settings: dict[str, Any] = {key: str(keys[key]) for key in _JOB_KEYS if key in keys}
    for key, name in (("sizes", "sizes"), ("params", "workload.params")):
        if key in keys:
            settings[name] = _plain(key, keys[key])
    example = inputs(*(config_of(settings).shapes_on("cuda")[0] if "sizes" in keys else ()))
    device, tensors = device_of(example), tensors_in(example)
    shape = [max(length, 1) for length in tensors[0].shape] if tensors else []
    names = {"float64": "fp64", "float16": "fp16", "bfloat16": "bf16", "int8": "int8"}
    kind = str(tensors[0].dtype).removeprefix("torch.") if tensors else ""
    precision = "fp8" if kind.startswith("float8") else names.get(kind, "fp32")
    implied = {"sizes": [shape or [1]], "device": str(device), "precision": precision}
    return device, config_of(implied | settings)


def _plain(key: str, value: Any) -> Any:
    """As a config holds it."""
    try:
        return json.loads(json.dumps(value, default=list))
    except TypeError:
        raise BadInput(f"{key} can hold only numbers, text and lists of them.") from None
