"""Instantiates a job's workload and lists its cases. Runs in a worker."""

from __future__ import annotations

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch

from runner.config.errors import unknown
from runner.config.schema import SELECTION_KEYS, Config
from runner.config.sizes import format_shape
from runner.config.trust import code_references
from runner.execute.messages import Surveyed
from runner.execute.provenance.environment import describe_machine
from runner.execute.provenance.imported import WATCH, prefer_snapshot
from runner.execute.worker import native
from runner.execute.worker.checkout import prefer_checkout
from runner.execute.worker.code import load_object, no_file, refuse_shared_names
from runner.execute.worker.selection import Maker, Selection, maker_of
from runner.measurement.device.identity import resolve_device
from runner.measurement.isolation.scope import Isolation, Tampered
from runner.measurement.timing.timers import check_timer
from runner.secrets import revealed
from runner.store.records import PlannedCase, RowKey
from runner.store.snapshot import SNAPSHOT_VARIABLE
from runner.workload import BadInput, Implementation, Problem, Sizes, Workload

#: The `_target_` of a run that `runner.bench` made.
BENCH = "runner.bench"


def load_workload(config: Config) -> LoadedWorkload:
    prefer_checkout("" if SNAPSHOT_VARIABLE in config.env else config.checkout)
    prefer_snapshot()
    device, target = resolve_device(config.device), config.workload["_target_"]
    if target == BENCH:
        raise BadInput("This run's functions lived in a notebook. Call runner.bench there again.")
    refuse_shared_names([target, *code_references(config)])
    workload_class, file = load_object(target)
    WATCH.named(_named_code(config))
    return LoadedWorkload(config, _construct(workload_class, config), device, file)


def _as_run(problem: Problem, config: Config, impls: list[str]) -> Problem:
    """A copy, since a workload's subclass may have a constructor that `replace` can't call."""
    timing = "sustained" if config.policy.regime == "sustained" else config.cache
    problem = copy(problem)
    for name, value in {"mode": config.mode, "timing": timing, "impls": tuple(impls)}.items():
        object.__setattr__(problem, name, value)
    return problem


class LoadedWorkload:
    def __init__(
        self, config: Config, workload: Workload, device: torch.device, file: Path | None = None
    ) -> None:
        check_timer(config.timer, device)
        self.config, self.workload, self.file = config, workload, file
        workload.device, workload.precision, workload.seed = device, config.precision, config.seed
        given = dict(workload.implementations())
        self.own_names = list(given)
        #: By implementation and params.
        self.scopes = {(name, ""): Isolation(device) for name in given}
        #: Why an implementation is wrong from its import on.
        self.faults: dict[str, str] = {}
        self.import_users_code(given)
        if not given:
            raise BadInput(
                "The workload has no implementations. Add +workload.impls.NAME=module:fn."
            )
        if strangers := sorted(config.workload["expect"].keys() - given.keys()):
            raise BadInput(f"workload.expect: {unknown('implementation', strangers[0], given)}")
        chosen: dict[str, Any] = {key: config.workload.get(key) for key in SELECTION_KEYS}
        self.selection = Selection(**chosen)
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
            scope = self.scopes[name, ""] = Isolation(self.workload.device)
            try:
                with scope():
                    given[name], file = self.find(reference)
            except Tampered as fault:
                self.faults[name] = str(fault)
            # A module is imported once, and what that does holds for all of its functions.
            first = importers.setdefault(file, name) if file else name
            scope.settings = dict(self.scopes[first, ""].settings)
            if first in self.faults:
                self.faults[name] = self.faults[first]

    def find(self, reference: str) -> tuple[Any, Path | None]:
        if adopted := self.workload.adopt_solution(reference):
            return adopted, None
        return _find_code(reference)

    def plan_cases(self) -> None:
        config, workload = self.config, self.workload
        sizes = Sizes(
            config.shapes_on(workload.device.type), revealed(config.sizes.params), config.mode
        )
        users = [name for name in self.makers if name not in self.own_names]
        self.problems: list[Problem] = []
        self.cases: list[PlannedCase] = []
        for problem in workload.problems(sizes):
            own = self.own_names if problem.impls is None else problem.impls
            if impls := self.selection.among([*own, *users], workload.on_request):
                tuned = self.selection.combinations
                params = {name: tuned[name] for name in impls if name in tuned}
                occurs = dict(getattr(problem, "occurs", {}))  # A subclass may not set it.
                names = problem.precision, format_shape(problem.shape), str(problem.name)
                self.cases.append(PlannedCase(*names, impls, params, occurs))
                self.problems.append(_as_run(problem, config, impls))
        if not self.cases:
            raise BadInput(f"These sizes give {config.workload['name']} no cases. Try sizes=512.")
        ((case, count),) = Counter((c.precision, c.size, c.case) for c in self.cases).most_common(1)
        if count > 1:
            raise BadInput(f"The workload lists the case {case[1]} {case[2]} {count} times.")

    def make(self, key: RowKey) -> Implementation:
        return self.makers[key.impl].make(**revealed(json.loads(key.params or "{}")))

    def scope(self, key: RowKey) -> Isolation:
        """Each combination of params has its own, with the switches that its import set."""
        if (name := (key.impl, key.params)) not in self.scopes:
            self.scopes[name] = Isolation(self.workload.device)
            self.scopes[name].settings = dict(self.scopes[key.impl, ""].settings)
        return self.scopes[name]

    def survey(self) -> Surveyed:
        workload, file = self.workload, str(self.file or "")
        machine, pinned = describe_machine(workload.device), dict(workload.pinned)
        traits = workload.scored_against, pinned, workload.compiles_ahead
        return Surveyed(self.cases, machine, WATCH.look(), file, *traits)


def _find_code(reference: str) -> tuple[Any, Path | None]:
    location, colon, name = reference.rpartition(":")
    if not colon:
        raise BadInput(f"Can't load {reference}. Write module:function or file.py:function.")
    if not location.endswith(native.SUFFIXES):
        return load_object(reference)
    if not Path(location).is_file():
        raise BadInput(no_file(reference, location))
    return Maker(partial(native.Native, Path(location), name)), None


def load_code(reference: str) -> Callable[..., Callable[..., Any]]:
    found, _ = _find_code(reference)

    def make(**params: Any) -> Callable[..., Any]:
        if not isinstance(found, Maker):
            return partial(found, **params) if params else found
        built: Any = found.make(**params)
        built.load()
        return built.function

    return make


def _named_code(config: Config) -> Iterator[Path]:
    """Files of code that the config names, and that may never be imported."""
    for reference in code_references(config):
        path = Path(reference.rpartition(":")[0] or reference)
        if path.is_absolute():
            # A definition's shapes lie beside it.
            beside = path.parent.glob("*.jsonl") if path.name == "definition.json" else ()
            inside = (file for kind in ("py", "json", "jsonl") for file in path.glob(f"*.{kind}"))
            yield from (
                file for file in (path, *beside, *inside) if file.suffix != ".py" or file != path
            )


def _construct(workload_class: Any, config: Config) -> Workload:
    if not (isinstance(workload_class, type) and issubclass(workload_class, Workload)):
        raise BadInput(f"{config.workload['_target_']} must be a subclass of runner.Workload.")
    signature, options = inspect.signature(workload_class), revealed(config.workload_options)
    if clashes := [key for key in SELECTION_KEYS if key in signature.parameters]:
        raise BadInput(
            f"The constructor of {workload_class.__name__} takes '{clashes[0]}', but "
            f"workload.{clashes[0]} is the runner's own key. Rename that argument."
        )
    try:
        signature.bind(**options)
    except TypeError as error:
        known = [
            f"workload.{key}" for key in (*signature.parameters, "impls", "expect", *SELECTION_KEYS)
        ]
        if strangers := sorted(options.keys() - signature.parameters.keys()):
            raise BadInput(unknown("key", f"workload.{strangers[0]}", known)) from None
        raise BadInput(f"{config.workload['name']}: {error}. Set it under workload.") from None
    return workload_class(**options)
