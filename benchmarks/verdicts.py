"""How every benchmark script reports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (headings, ["--:"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def print_target(met: bool, target: str, measured: str) -> bool:
    print(f"{'met' if met else 'MISSED'}: {target} ({measured})", flush=True)
    return met
