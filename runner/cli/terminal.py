"""Results go to standard output. Progress and messages go to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from runner.report.sheet import WIDTH, Sheet, markdown, print_sheet
from runner.report.units import printable


def say(text: str) -> None:
    with suppress(OSError):  # A closed terminal must not end an overnight sweep.
        print(printable(text), file=sys.stderr, flush=True)


def show(sheets: Iterable[Sheet], form: str = "table") -> None:
    with suppress(AttributeError):  # An ASCII locale has no µ.
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    console = Console(width=None if sys.stdout.isatty() else WIDTH)
    for index, sheet in enumerate(sheets):
        if index:
            print()
        if form == "markdown":
            print(markdown(sheet), end="")
            continue
        with console.capture() as captured:
            print_sheet(sheet, console)
        print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


class ProgressDisplay:
    """A bar on a terminal, and a line per case anywhere else."""

    def __init__(self, rows: int) -> None:
        self.rows, self.done = rows, 0
        console = Console(stderr=True)
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,  # Drawing takes a core from a CPU benchmark.
            disable=not console.is_terminal,
        )
        self.task = self.bar.add_task("Starting", total=rows)

    def __enter__(self) -> ProgressDisplay:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def started(self, description: str) -> None:
        self.bar.update(self.task, description=printable(description))
        if self.bar.disable:
            say(f"[{self.done}/{self.rows}] {description}")

    def finished(self, rows: int) -> None:
        self.done += rows
        self.bar.advance(self.task, rows)

    def say(self, text: str) -> None:
        say(text)
