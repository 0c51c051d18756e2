"""Instantiates a job's workload and lists its cases. Runs in a worker."""

from __future__ import annotations

import inspect
import time
from collections import Counter
from collections.abc import Collection, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch

from runner.config.catalog import builtin_targets
from runner.config.errors import unknown
from runner.config.schema import SELECTION_KEYS, Config
from runner.config.sizes import format_shape
from runner.config.trust import guarded_options
from runner.execute import native
from runner.execute.imported import WATCH, prefer_snapshot
from runner.execute.selection import Maker, Selection, maker_of, params_of
from runner.execute.source import fingerprint, load_object, refuse_shared_names
from runner.measurement.device import resolve_device
from runner.measurement.environment import describe_git, describe_hardware, describe_software
from runner.measurement.scope import Isolation, Wrong
from runner.measurement.timers import check_timer
from runner.store.records import PlannedCase
from runner.store.tuning import split_name
from runner.workload import BadInput, Implementation, Problem, Sizes, Workload

#: The `_target_` of a run that `runner.bench` made.
BENCH = "runner.bench"


def load_workload(config: Config) -> LoadedWorkload:
    prefer_snapshot()
    device, target = resolve_device(config.device), config.workload["_target_"]
    if target == BENCH:
        raise BadInput("This run's functions lived in a notebook. Call runner.bench there again.")
    refuse_shared_names([target, *config.workload["impls"].values()])
    workload_class, file = load_object(target)
    WATCH.named(_named_code(config))
    return LoadedWorkload(config, _construct(workload_class, config), device, file)


def _as_run(problem: Problem, config: Config) -> Problem:
    """A copy, since a workload's subclass may have a constructor that `replace` can't call."""
    timing = "sustained" if config.policy.regime == "sustained" else config.cache
    problem = copy(problem)
    for name, value, default in (("mode", config.mode, "forward"), ("timing", timing, "cold")):
        if value != default:
            object.__setattr__(problem, name, value)
    return problem


class LoadedWorkload:
    def __init__(
        self, config: Config, workload: Workload, device: torch.device, file: Path | None = None
    ) -> None:
        check_timer(config.timer, device)
        self.config, self.workload, self.source_files = config, workload, [file] if file else []
        workload.device, workload.precision, workload.seed = device, config.precision, config.seed
        given = dict(workload.implementations())
        self.own_names = list(given)
        self.scopes = {name: Isolation(device) for name in given}
        #: Why an implementation is wrong from its import on.
        self.faults: dict[str, str] = {}
        self.import_users_code(given)
        if not given:
            raise BadInput(
                "The workload has no implementations. Add +workload.impls.NAME=module:fn."
            )
        for name in config.workload["expect"].keys() - given.keys():
            raise BadInput(f"workload.expect: {unknown('implementation', name, given)}")
        taken = _takes(type(workload), config)
        keys = {k: v for k, v in config.workload.items() if k in SELECTION_KEYS and k not in taken}
        self.selection = Selection(**keys)
        self.selection.check(given)
        self.makers = {
            n: maker_of(n, impl, n in self.selection.params) for n, impl in given.items()
        }
        self.plan_cases()

    def import_users_code(self, given: dict[str, Any]) -> None:
        importers: dict[Path | None, str] = {}
        for name, reference in ((str(k), v) for k, v in self.config.workload["impls"].items()):
            if name in given:
                raise BadInput(
                    f"The workload already has an implementation '{name}'. Rename yours."
                )
            scope = self.scopes[name] = Isolation(self.workload.device)
            try:
                with scope():
                    given[name], file = self.find(reference)
            except Wrong as fault:
                self.faults[name] = str(fault)
            self.source_files += [file] if file else []
            # A module is imported once, and what that does holds for all of its functions.
            first = importers.setdefault(file, name) if file else name
            scope.settings = dict(self.scopes[first].settings)
            if first in self.faults:
                self.faults[name] = self.faults[first]

    def find(self, reference: str) -> tuple[Any, Path | None]:
        if adopted := self.workload.adopt_solution(reference):
            return adopted, None
        location, colon, name = reference.rpartition(":")
        if not colon:
            raise BadInput(f"Can't load {reference}. Write module:function or file.py:function.")
        if not location.endswith(native.SUFFIXES):
            return load_object(reference)
        if not Path(location).is_file():
            raise BadInput(f"Can't load {reference}: there is no file {location}.")
        return Maker(partial(native.Native, Path(location), name)), None

    def plan_cases(self) -> None:
        config, workload = self.config, self.workload
        sizes = Sizes(config.shapes_on(workload.device.type), config.sizes.params)
        users = [name for name in self.makers if name not in self.own_names]
        self.problems: list[Problem] = []
        self.cases: list[PlannedCase] = []
        for problem in workload.problems(sizes):
            own = self.own_names if problem.impls is None else problem.impls
            if rows := self.selection.rows_of([*own, *users]):
                size = format_shape(problem.shape)
                self.cases.append(PlannedCase(problem.precision, size, str(problem.name), rows))
                self.problems.append(_as_run(problem, config))
        if not self.cases:
            raise BadInput(f"These sizes give {config.workload['name']} no cases. Try sizes=512.")
        for key, count in Counter(case.key("", 0) for case in self.cases).items():
            if count > 1:
                raise BadInput(f"The workload lists the case {key.size} {key.case} {count} times.")

    def make(self, row_name: str) -> Implementation:
        return self.makers[split_name(row_name)[0]].make(**params_of(row_name))

    def scope(self, row_name: str) -> Isolation:
        """Each combination of params has its own, with the switches that its import set."""
        if row_name not in self.scopes:
            self.scopes[row_name] = scope = Isolation(self.workload.device)
            scope.settings = dict(self.scopes[split_name(row_name)[0]].settings)
        return self.scopes[row_name]

    def environment(self) -> dict[str, Any]:
        device, files = self.workload.device, self.source_files
        return {
            "created": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "created_s": time.time(),
            "hardware": describe_hardware(device),
            "software": describe_software(device),
            "source": fingerprint(files) | (describe_git(files[0]) if files else {}),
        }


def _named_code(config: Config) -> Iterator[Path]:
    """Files of code that the config names, and that may never be imported."""
    code = [key for key, power in guarded_options(config).items() if power == "run code"]
    for reference in (*config.workload["impls"].values(), *(config.workload[key] for key in code)):
        path = Path(reference.rpartition(":")[0] or reference)
        if path.is_absolute():
            # A definition's shapes lie beside it.
            beside = path.parent.glob("*.jsonl") if path.name == "definition.json" else ()
            inside = (file for kind in ("py", "json", "jsonl") for file in path.glob(f"*.{kind}"))
            yield from (
                file for file in (path, *beside, *inside) if file.suffix != ".py" or file != path
            )


def _takes(workload_class: type, config: Config) -> Collection[str]:
    """The constructor's keys. One of the first release may use a name that is now the runner's."""
    parameters = inspect.signature(workload_class).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    is_users = config.workload["_target_"] not in builtin_targets()
    return config.workload if takes_any and is_users else parameters


def _construct(workload_class: Any, config: Config) -> Workload:
    if not (isinstance(workload_class, type) and issubclass(workload_class, Workload)):
        raise BadInput(f"{config.workload['_target_']} must be a subclass of runner.Workload.")
    signature, taken = inspect.signature(workload_class), _takes(workload_class, config)
    options = config.workload_options
    options = {k: v for k, v in options.items() if k not in SELECTION_KEYS or k in taken}
    try:
        signature.bind(**options)
    except TypeError as error:
        known = [
            f"workload.{name}"
            for name in [*signature.parameters, "impls", "expect", *SELECTION_KEYS]
        ]
        for name in options.keys() - signature.parameters.keys():
            raise BadInput(unknown("key", f"workload.{name}", known)) from None
        raise BadInput(f"{config.workload['name']}: {error}. Set it under workload.") from None
    return workload_class(**options)
