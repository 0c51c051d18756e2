"""Rows as the series of a plot."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from runner.report.page.blocks import Point, Series
from runner.report.page.entries import Entry
from runner.report.selection import grouped

MOST_SERIES = 6


def series_of(
    rows: Iterable[Entry], point: Callable[[Entry], Point], joined: bool = False
) -> list[list[Series]]:
    """One for each implementation, in groups that each fit a plot."""
    by_impl = grouped(rows, lambda row: row.row.impl).items()
    series = [Series(impl, impl, list(map(point, own)), joined) for impl, own in by_impl]
    return [series[start : start + MOST_SERIES] for start in range(0, len(series), MOST_SERIES)]
