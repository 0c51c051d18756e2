"""Which rows a case has: `workload.params`, `workload.baseline` and `workload.only`."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch.nn import Module

from runner.config.errors import unknown
from runner.workload import BadInput, Call, Case, Implementation, Problem

MAX_COMBINATIONS = 10_000


class Function(Implementation):
    def __init__(self, function: Callable[..., Any], **params: Any) -> None:
        self.function, self.params = function, params

    def bind(self, problem: Problem, case: Case) -> Call:
        run = partial(self.function, *case.inputs, **{**case.kwargs, **self.params})
        return Call(run, module=self.function if isinstance(self.function, Module) else None)


@dataclass
class Maker:
    """Makes an implementation from keyword arguments, when it is about to run."""

    make: Callable[..., Implementation]


def maker_of(name: str, given: Any, has_params: bool) -> Maker:
    if isinstance(given, Implementation):
        if has_params:
            raise BadInput(f"'{name}' takes no params. Name a function or a class in impls.")
        return Maker(lambda: given)
    kind = given.func if isinstance(given, partial) else given
    if isinstance(kind, type) and issubclass(kind, Implementation):
        return Maker(given)
    return given if isinstance(given, Maker) else Maker(partial(Function, given))


@dataclass
class Selection:
    params: Any = None
    baseline: Any = None
    only: Any = None
    #: By implementation, the JSON of each combination of its params.
    combinations: dict[str, list[str]] = field(default_factory=dict)

    def check(self, known: Collection[str]) -> None:
        if not isinstance(self.params or {}, Mapping):
            raise BadInput(
                "workload.params must map names to keys: +workload.params.NAME.KEY=[1,2]"
            )
        self.params = {str(name): keys for name, keys in (self.params or {}).items()}
        self.baseline = None if self.baseline is None else _name_of(self.baseline, known)
        only = self.only.split(",") if isinstance(self.only, str) else self.only
        listed = only if isinstance(only, list) else [only]
        self.only = None if only is None else [_name_of(name, known) for name in listed]
        named = {"params": self.params, "baseline": [self.baseline], "only": self.only or ()}
        for key, names in named.items():
            if strangers := [name for name in names if name is not None and name not in known]:
                raise BadInput(f"workload.{key}: {unknown('implementation', strangers[0], known)}")
        if self.only == []:
            raise BadInput("workload.only is empty. Name an implementation, or remove it.")
        self.combinations = {n: _combinations(n, keys) for n, keys in self.params.items() if keys}

    def among(self, impls: Sequence[str], on_request: Collection[str]) -> list[str]:
        """Those that are to run. The first is the baseline."""
        wanted = [n for n in impls if n not in on_request] if self.only is None else self.only
        chosen = [name for name in impls if name in (*wanted, self.baseline)]
        return sorted(chosen, key=lambda name: name != self.baseline)


def _name_of(given: Any, known: Collection[str]) -> str:
    """A name such as 1e3 or 1.10 arrives as a number, which has lost its spelling."""
    matches = []
    for name in known if isinstance(given, float) else ():
        with suppress(ValueError):
            if float(name) == given and not name.isdigit():
                matches.append(name)
    if len(matches) > 1:
        raise BadInput(f"{given} may mean {' or '.join(matches)}. Put quotes around the name.")
    return matches[0] if matches else str(given).strip()


def _combinations(name: str, keys: Any) -> list[str]:
    if not isinstance(keys, Mapping):
        raise BadInput(f"workload.params.{name} must map keys to values: {name}.KEY=[1,2]")
    choices = [values if isinstance(values, list) else [values] for values in keys.values()]
    if not 0 < math.prod(map(len, choices)) <= MAX_COMBINATIONS:
        raise BadInput(f"workload.params.{name} must give 1 to {MAX_COMBINATIONS:,} combinations.")
    combinations = (dict(zip(keys, values, strict=True)) for values in itertools.product(*choices))
    return list(dict.fromkeys(json.dumps(each, sort_keys=True) for each in combinations))
