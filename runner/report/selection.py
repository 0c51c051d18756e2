"""Chooses among results: by a filter, by rank, and the columns that tell them apart."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from runner.config.errors import unknown
from runner.report import units
from runner.report.result import Result, swept_keys
from runner.store.columns import NAMES
from runner.workload import BadInput


class Line(Protocol):
    """Anything that is shown as a line of a table."""

    @property
    def columns(self) -> Mapping[str, Any]: ...


Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
AnyLine = TypeVar("AnyLine", bound=Line)
AnyResult = TypeVar("AnyResult", bound=Result)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def leaders(results: Iterable[AnyResult]) -> list[AnyResult]:
    """One row per implementation and case: the fastest `ok` one, or else another."""
    groups = grouped(results, lambda result: (result.contest, result.row.impl))
    return [min(group, key=lambda result: result.rank) for group in groups.values()]


def best_params(
    results: Sequence[Result], impl: str | None
) -> dict[tuple[int, ...], dict[str, Any]]:
    tuned = grouped((r for r in results if r.row.params and r.is_ranked), lambda r: r.row.impl)
    if not tuned:
        raise BadInput("The run has no `ok` row with params. Add +workload.params.NAME.KEY=[1,2].")
    if impl is None and len(tuned) > 1:
        raise BadInput(f"The run tuned {' and '.join(tuned)}. Name one of them.")
    if impl is not None and impl not in tuned:
        raise BadInput(unknown("tuned implementation", impl, tuned))
    by_size = grouped(tuned[impl or next(iter(tuned))], lambda result: result.row.size)
    return {
        tuple(map(int, size.split("x"))): json.loads(min(own, key=lambda r: r.rank).row.params)
        for size, own in by_size.items()
    }


def require_column(lines: Sequence[Line], name: str) -> None:
    if lines and not any(name in line.columns for line in lines):
        raise BadInput(unknown("column", name, {each for line in lines for each in line.columns}))


def select(lines: Sequence[AnyLine], conditions: Sequence[str]) -> list[AnyLine]:
    """Those that meet every `COLUMN=A,B` or `COLUMN!=A,B`."""
    kept = list(lines)
    for condition in conditions:
        name, equals, values = condition.partition("=")
        if not equals:
            raise BadInput(f"Can't read the filter '{condition}'. Write COLUMN=VALUE.")
        column, wanted = name.removesuffix("!"), {values.lower(), *values.lower().split(",")}
        if column not in NAMES:
            require_column(lines, column)
        kept = [
            line
            for line in kept
            if (_as_typed(line.columns.get(column)) in wanted) != name.endswith("!")
        ]
    return kept


def _as_typed(value: Any) -> str:
    if units.is_blank(value):
        return ""
    return f"{value:.15g}" if isinstance(value, float) else str(value).lower()


def varying(lines: Sequence[Line], names: Iterable[str]) -> list[str]:
    """The columns with more than one value. Blanks, as in skipped rows, don't count."""

    def values(name: str) -> set[str]:
        found = (line.columns.get(name) for line in lines)
        return {str(value) for value in found if not units.is_blank(value)}

    return [name for name in dict.fromkeys(names) if len(values(name)) > 1]


def have_duplicates(lines: Sequence[Line], names: Sequence[str]) -> bool:
    return len({tuple(str(line.columns.get(name)) for name in names) for line in lines}) < len(
        lines
    )


def row_columns(lines: Sequence[Line]) -> list[str]:
    """The last columns of a table's keys."""
    is_tuned = any(line.columns["params"] for line in lines)
    return ["size", "impl", "params"] if is_tuned else ["size", "impl"]


def identifying_columns(results: Sequence[Result]) -> list[str]:
    """The fewest columns that tell the rows apart, ending with size and impl."""
    swept = [key for key in swept_keys(results) if not key.startswith("sizes")]
    names = varying(results, ["workload", "device_name", "precision", *swept, "case"])
    if "case" not in names and any(result.row.case for result in results):
        names.append("case")
    last = row_columns(results)
    for extra in ("label", "mode", "cache", "timer", "regime", "run", "job"):
        if extra not in names and have_duplicates(results, [*names, *last]):
            names = [*varying(results, [extra]), *names]
    return [*names, *last]
