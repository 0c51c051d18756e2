"""How every benchmark script reports."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence


def run_sections(sections: Mapping[str, Callable[[], bool]], usage: str) -> bool:
    """Run those that the command line names, or all. Returns whether every target was met.

    The name `a` also stands for the sections `a-1`, `a-2` and so on.
    """
    import torch

    groups = [
        [name for name in sections if asked in (name, name.partition("-")[0])]
        for asked in sys.argv[1:] or sections
    ]
    if not torch.cuda.is_available() or not all(groups):
        sys.exit(f"{usage.strip()} It needs a GPU.")
    print(torch.cuda.get_device_name(), "torch", torch.__version__, flush=True)
    met = [sections[name]() for group in groups for name in group]
    return all(met)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (headings, ["--:"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def print_target(met: bool, target: str, measured: str) -> bool:
    print(f"{'met' if met else 'MISSED'}: {target} ({measured})", flush=True)
    return met
