"""Takes a loaded workload through the rows that a job lacks."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from runner.execute.position import ALL, Position
from runner.execute.worker.faults import WorkerSpoiled, raise_if_device_is_lost, status_of
from runner.execute.worker.loading import LoadedWorkload
from runner.execute.worker.rows import enter_result, enter_stages, hide_secrets
from runner.execute.worker.selection import Function
from runner.measurement.case import Conditions, measure_case
from runner.measurement.checking.values import BaselineRecord
from runner.measurement.describing import work_of
from runner.measurement.device import memory
from runner.measurement.device.identity import device_name, gpu_uuid
from runner.measurement.entrants import CaseFailed, Entrant, Result
from runner.measurement.inputs.sets import InputSets
from runner.measurement.isolation import switches
from runner.measurement.timing.subject import Method
from runner.policies import Adaptive, Quick
from runner.store.records import Row, RowKey, Status
from runner.workload import Implementation

#: Combinations that are timed together. Their rows are saved when all are done.
_GROUP = 8
#: Memory that an implementation has kept counts as a leak from this share of all there is.
_LEAK_SHARE = 0.1


class _Load(NamedTuple):
    """The outcome of one implementation's `load`."""

    impl: Implementation
    failure: Result | None = None
    held_bytes: int = 0
    stages_s: Mapping[str, list[float]] = {}


@dataclass
class JobRun:
    loaded: LoadedWorkload
    job: Path
    position: Position = field(default_factory=Position)
    #: The rows that have failed, and the timer that a row is to keep, both by `RowKey.first`.
    failed: set[RowKey] = field(default_factory=set)
    timers: dict[RowKey, str] = field(default_factory=dict)
    #: The indices of the cases that must get no values which the runner made up.
    fragile: Sequence[int] = ()
    #: Is told how many rows' worth of the work in hand is done.
    advanced: Callable[[float], None] = lambda rows: None

    def __post_init__(self) -> None:
        self.config, self.device = self.loaded.config, self.loaded.workload.device
        self.records = [BaselineRecord() for _ in self.loaded.cases]
        self.loads: dict[tuple[str, str], _Load] = {}

    def rows(
        self, missing: Sequence[RowKey], started: Callable[[int], None]
    ) -> Iterator[tuple[int, list[Row]]]:
        """A case's index, and rows of it that were measured together. All are of one repeat."""
        cases, wanted, repeat = self.loaded.cases, set(missing), missing[0].repeat
        names = dict.fromkeys((key.impl, key.params) for case in cases for key in case.row_keys())
        for company in [set(names)] if self.loaded.workload.together else [{n} for n in names]:
            for index, case in enumerate(cases):
                keys = [key for key in case.row_keys(repeat) if (key.impl, key.params) in company]
                first = [key for key in keys if key in wanted]
                again = [k for key in keys if (k := key._replace(remeasured=True)) in wanted]
                size = _GROUP if case.is_tuned else len(keys) or 1
                groups = [first[start : start + size] for start in range(0, len(first), size)]
                for group in filter(None, [*groups, again]):
                    started(index)
                    rows = self.run_case(index, group)
                    self.close([name for name in self.loads if name[1]])
                    yield index, rows
            self.close(list(self.loads))

    def run_case(self, index: int, keys: Sequence[RowKey]) -> list[Row]:
        planned, together = self.loaded.cases[index], self.loaded.workload.together
        places = {key: place for place, key in enumerate(planned.row_keys())}
        own_place = ALL if together else places[keys[0].first]
        self.position.move_to(index, own_place)
        rows = {key: self.new_row(index, key) for key in keys}
        taking_part, baseline = list(keys), planned.row_keys()[0]
        if together and keys[0].first != baseline and baseline not in self.failed:
            taking_part.insert(0, baseline)  # It is not timed, but the others are held against it.
        results, entrants = dict[RowKey, Result](), dict[RowKey, Entrant]()
        for key in taking_part:
            place = places[key.first] if key in rows else ALL
            if failure := self.load(key, place).failure:
                results[key] = failure
            else:
                entrants[key] = self.entrant(index, key, place, is_timed=key in rows)
        if entrants.keys() & rows.keys():
            results |= self.measure(index, entrants, rows, own_place)
        for key, row in rows.items():
            enter_stages(row, self.loads[key.impl, key.params].stages_s)
            enter_result(self.job, row, results[key])
            hide_secrets(row)
            if row.timer:
                self.timers[key.first] = row.timer
            if not row.status.has_time:
                self.failed.add(key.first)
        return list(rows.values())

    def measure(
        self, index: int, entrants: Mapping[RowKey, Entrant], rows: Mapping[RowKey, Row], place: int
    ) -> dict[RowKey, Result]:
        @contextmanager
        def workloads_turn() -> Iterator[None]:
            try:
                with self.position.at_row(place):
                    yield
            except CaseFailed:
                raise
            except (Exception, SystemExit) as error:
                raise CaseFailed(error) from None

        @contextmanager
        def on_made_up_values() -> Iterator[None]:
            try:
                with self.position.on_made_up_values():
                    yield
            finally:
                raise_if_device_is_lost(self.device, place, on_made_up_values=True)

        conditions = Conditions(
            baseline_record=self.records[index],
            on_made_up_values=None if index in self.fragile else on_made_up_values,
            with_trace=self.config.trace,
            advance=lambda share: self.advanced(share * len(rows)),
        )
        try:
            with switches.restored():
                sets = InputSets(self.loaded.workload, self.loaded.problems[index], workloads_turn)
                for row in rows.values():
                    row.flops, row.bytes = work_of(sets.first.case, self.config.mode)
                found = measure_case(sets, list(entrants.values()), conditions)
            return {key: found[entrant] for key, entrant in entrants.items() if key in rows}
        except (Exception, SystemExit) as error:
            cause = error.error if isinstance(error, CaseFailed) else error
            status, reason = self.explain(cause, place)
            return dict.fromkeys(entrants, Result(status=status, reason=reason))

    def new_row(self, index: int, key: RowKey) -> Row:
        return Row(
            workload=self.config.workload["name"],
            device=str(self.device),
            device_name=device_name(self.device),
            baseline=self.loaded.cases[index].impls[0],
            status=Status.OK,
            mode=self.config.mode,
            metrics={"gpu_uuid": uuid} if (uuid := gpu_uuid(self.device)) else {},
            **key._asdict(),
        )

    def entrant(self, index: int, key: RowKey, place: int, is_timed: bool) -> Entrant:
        planned, config, load = self.loaded.cases[index], self.config, self.load(key, place)
        policy = config.policy
        if planned.is_tuned and type(policy) is Adaptive and not key.remeasured:
            policy = Quick()  # Enough to find the leaders.
        is_rival = key.impl != planned.impls[0]
        return Entrant(
            bind=partial(load.impl.bind, self.loaded.problems[index]),
            scope=self.loaded.scope(key),
            method=Method(config.timer, config.cache, policy, self.timers.get(key.first, "")),
            is_function=isinstance(load.impl, Function),
            is_baseline=not is_rival and key.params == planned.params.get(key.impl, [""])[0],
            is_timed=is_timed,
            is_rival=is_rival,
            expect=config.workload["expect"].get(key.impl, {}),
            loaded_bytes=load.held_bytes,
            on_its_account=partial(self.position.at_row, place),
            explain=partial(self.explain, place=place, has_params=bool(key.params)),
        )

    def explain(
        self, error: BaseException, place: int, has_params: bool = False
    ) -> tuple[Status, str]:
        status, reason = status_of(error, has_params)
        raise_if_device_is_lost(self.device, place)
        if status == Status.OOM:
            self.raise_if_one_leaks()
        return status, reason

    def raise_if_one_leaks(self) -> None:
        """Only a new process gets leaked memory back."""
        name, scope = max(self.loaded.scopes.items(), key=lambda item: item[1].kept_bytes)
        if scope.kept_bytes > _LEAK_SHARE * memory.capacity(self.device):
            names = [
                (key.impl, key.params) for key in self.loaded.cases[self.position.case].row_keys()
            ]
            reason = f"Its calls kept {scope.kept_bytes / 2**30:.1f} GiB, until the memory ran out."
            raise WorkerSpoiled(Status.OOM, reason, [*names, name].index(name))

    def load(self, key: RowKey, place: int) -> _Load:
        name = key.impl, key.params
        if name not in self.loads:
            with self.position.at_row(place):
                self.loads[name] = self.load_anew(key, place)
        return self.loads[name]

    def load_anew(self, key: RowKey, place: int) -> _Load:
        impl, scope = Implementation(), self.loaded.scope(key)
        if fault := self.loaded.faults.get(key.impl):
            return _Load(impl, Result(status=Status.WRONG, reason=fault))
        before = memory.in_use(self.device)
        try:
            with scope():
                impl = self.loaded.make(key)
                if type(impl).load is not Implementation.load:
                    torch.manual_seed(self.config.seed)
                    with scope.stage("load"):
                        impl.load()
        except (Exception, SystemExit) as error:
            status, reason = self.explain(error, place, bool(key.params))
            return _Load(impl, Result(status=status, reason=reason))
        return _Load(impl, None, memory.in_use(self.device) - before, scope.take_stages())

    def close(self, names: Sequence[tuple[str, str]]) -> None:
        self.position.move_to(ALL)
        for name in reversed(names):
            try:
                with self.loaded.scopes[name]():
                    self.loads.pop(name).impl.close()
            except Exception as error:
                self.explain(error, ALL)
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
        in_use = memory.reserved(self.device)
        for scope in self.loaded.scopes.values():  # What the workload has since freed is no leak.
            scope.kept_bytes = min(scope.kept_bytes, in_use)
