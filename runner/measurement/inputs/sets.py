"""Sets of inputs for one case: the workload's `case`, under one seed after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.measurement.inputs.guarded import Guarded
from runner.measurement.inputs.seeds import seed_all
from runner.measurement.inputs.trees import is_dense, is_wrapper, tensors_in, walk
from runner.workload import BadInput, Case, Problem, Workload

_SEED_STEP = 0x9E3779B1


@dataclass(frozen=True, eq=False)
class InputSet:
    """The runner's own copy of one set, which no other code is given."""

    #: Without its inputs.
    case: Case
    seed: int
    keys: list[Any]
    varying: Guarded
    constant: Guarded
    #: The workload's own tensors, kept where an input may hold their addresses.
    pointed_at: Any = None
    #: Whether the runner made up its values, which may then be harder than the workload's own.
    is_derived: bool = False

    def case_with(self, varying: Guarded, constant: Guarded) -> Case:
        given = varying.inputs | constant.inputs
        return replace(
            self.case,
            inputs=tuple(given[key] for key in self.keys if isinstance(key, int)),
            kwargs={key: given[key] for key in self.keys if isinstance(key, str)},
        )

    def work(self) -> list[Any]:
        """What must be alike in two sets for their times to be samples of one thing."""
        shapes = [layout[1:] for layout in self.varying.layouts]
        return [self.keys, self.case.flops, self.case.bytes, shapes]

    def differs_only_in_memory(self, other: InputSet) -> bool:
        """Whether writing one's values over the other's tensors would turn it into that set."""
        sizes = ([len(buffer) for buffer in each.varying.buffers] for each in (self, other))
        is_alike = self.work() == other.work() and next(sizes) == next(sizes)
        ours, theirs = ([value for _, value in walk(s.varying.inputs)] for s in (self, other))
        return is_alike and len(ours) == len(theirs) and all(map(_is_alike, ours, theirs))


class InputSets:
    def __init__(
        self,
        workload: Workload,
        problem: Problem,
        workloads_turn: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`workloads_turn` surrounds the workload's own code."""
        self.workload, self.problem, self.workloads_turn = workload, problem, workloads_turn
        self.device, self._job_seed, self._count = workload.device, workload.seed, 0
        #: Whether `Workload.seed` changes too, for a workload that doesn't draw from torch's.
        self._changes_own_seed = self._known_to_differ = False
        self._constant: Guarded | None = None
        #: That of the job's own seed.
        self.first = self._draw(self._job_seed)
        self.has_tensors = bool(tensors_in(self.first.varying.inputs))
        #: Why every set is the first. Empty while they differ, as far as is known.
        self.fixed = "" if self.has_tensors else "the case has no inputs to change"

    @cached_property
    def second(self) -> InputSet:
        """For the checks, which delete it when they are done. The first, if there is no other."""
        return self.next()

    def next(self) -> InputSet:
        if self.fixed:
            return self.first
        self._count += 1
        seed = (self._job_seed + self._count * _SEED_STEP) % 2**32
        drawn = self._draw(seed)
        if not self._known_to_differ and _are_equal(self.first, drawn):
            self._changes_own_seed = True
            if _are_equal(self.first, drawn := self._draw(seed)):
                self.fixed = "the case gives the same inputs under any seed"
        self._known_to_differ = True
        if drawn.work() != self.first.work():
            self.fixed = "under another seed, the case has other shapes or does other work"
        return self.first if self.fixed else drawn

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Show the workload the seed of the set that its code is working on."""
        self.workload.seed = seed if self._changes_own_seed else self._job_seed
        try:
            yield
        finally:
            self.workload.seed = self._job_seed

    def _draw(self, seed: int) -> InputSet:
        with self.workloads_turn(), self.seeded(seed):
            seed_all(seed, self.device)
            case = self.workload.case(self.problem)
            given: dict[Any, Any] = dict([*enumerate(case.inputs), *case.kwargs.items()])
            _check_roles(case, given)
            constant = {key: given[key] for key in case.constant}
            if self._constant is None:
                self._constant = Guarded(constant)
            elif case.check and constant and Guarded(constant).damage(self._constant):
                raise BadInput(
                    "A case with `check` must itself give its constant inputs the same values "
                    "under every seed. Draw them from a torch.Generator of their own."
                )
            varying = Guarded({key: value for key, value in given.items() if key not in constant})
        may_point = any(_may_be_address(value) for _, value in walk(given))
        bare = replace(case, inputs=(), kwargs={})
        return InputSet(bare, seed, list(given), varying, self._constant, may_point and given)


def _check_roles(case: Case, given: Mapping[Any, Any]) -> None:
    roles = {"mutates": case.mutates, "constant": case.constant}
    if not isinstance(case.fixed_range, bool):
        roles["fixed_range"] = case.fixed_range
    for role, keys in roles.items():
        if not isinstance(keys, tuple | list) or any(key not in given for key in keys):
            raise BadInput(
                f"Case({role}={keys!r}) must be a tuple of the inputs' positions or keywords, "
                f"which are {', '.join(map(repr, given)) or 'none'}."
            )
    if both := set(case.mutates) & set(case.constant):
        raise BadInput(f"Input {both.pop()!r} is in both `mutates` and `constant`. Choose one.")
    if case.probes and (case.check or not case.reference):
        raise BadInput("Case(probes=) needs a `reference`, and can't go with `check`.")


def _may_be_address(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dtype in (torch.int64, torch.uint64)
    return isinstance(value, int) and value > 2**32


def _is_alike(one: Any, other: Any) -> bool:
    """Apart from the values of dense tensors."""
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return is_dense(one) or is_wrapper(one)
    if isinstance(one, int | float | str | torch.dtype | torch.device):
        return type(one) is type(other) and one == other
    return one is other or isinstance(one, tuple | list | dict | np.ndarray)


def _are_equal(one: InputSet, other: InputSet) -> bool:
    if one.work() != other.work() or one.varying.nbytes != other.varying.nbytes:
        return False
    sparse = (
        [repr(tensor) for tensor in tensors_in(each.varying.inputs) if not is_dense(tensor)]
        for each in (one, other)
    )
    return next(sparse) == next(sparse) and not other.varying.damage(one.varying)
