"""Results go to standard output. Progress and messages go to standard error."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from runner.observer import Observer
from runner.report.sheet import Sheet, markdown, print_sheet
from runner.report.units import printable

#: How long a log goes without a line, while there is progress to tell of.
_QUIET_S = 10.0
_PREPARING_QUIET_S = 2.0
#: Their wait is for torch to load, which no count shows.
_FEW_JOBS = 10


def say(text: str) -> None:
    with suppress(OSError):  # A closed terminal must not end an overnight sweep.
        print(printable(text), file=sys.stderr, flush=True)


def show(sheets: Iterable[Sheet], form: str = "table") -> None:
    has_width = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdecimal()
    console = Console(width=None if has_width else 100)
    for index, sheet in enumerate(sheets):
        if index:
            print()
        if form == "markdown":
            print(markdown(sheet), end="")
            continue
        with console.capture() as captured:
            print_sheet(sheet, console, console.width if has_width else None)
        print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


class Terminal(Observer):
    """Shows progress as a bar on a terminal, and as lines anywhere else."""

    say = staticmethod(say)

    def __init__(self) -> None:
        self._said_at = time.monotonic()

    def preparing(self, step: str, done: int, jobs: int) -> None:
        if jobs > _FEW_JOBS and time.monotonic() - self._said_at > _PREPARING_QUIET_S:
            self._line(f"{step}: {done:,} of {jobs:,}")

    @contextmanager
    def measuring(self, rows: int) -> Iterator[None]:
        self._rows, self._done, self._in_hand, self._case = rows, 0, 0.0, "Starting"
        self._case_began = time.monotonic()
        self._row_s = 0.0
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            *(BarColumn(), TimeElapsedColumn()),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=2,  # Drawing takes a core from a CPU benchmark.
        )
        self._task = self._bar.add_task(self._state(), total=rows)
        with self._bar if self._bar.console.is_terminal else nullcontext():
            yield

    def expect(self, rows: int) -> None:
        self._rows += rows

    def started(self, case: str) -> None:
        self._case, self._in_hand, self._case_began = printable(case), 0.0, time.monotonic()
        self._update(quiet_s=0)

    def advanced(self, rows: float, doing: str = "") -> None:
        self._in_hand = rows
        self._note_speed(rows)
        self._update(0 if doing else _QUIET_S, printable(doing))

    def finished(self, rows: int) -> None:
        self._done, self._in_hand = self._done + rows, 0.0
        self._note_speed(rows)
        self._bar.update(self._task, completed=self._done)

    def _note_speed(self, rows: float) -> None:
        """The latest case says most about the next, as sizes usually rise."""
        if rows:
            self._row_s = (time.monotonic() - self._case_began) / rows

    def _state(self, doing: str = "") -> str:
        state = f"[{self._done}/{self._rows}] {self._case}"
        if doing:
            return f"{state}: {doing}"
        if left_s := round(self._row_s * max(self._rows - self._done - self._in_hand, 0)):
            state += f", about {left_s // 60}:{left_s % 60:02} left"
        return state

    def _update(self, quiet_s: float, doing: str = "") -> None:
        done, state = self._done + self._in_hand, self._state(doing)
        self._bar.update(self._task, description=state, completed=done, total=self._rows)
        if not self._bar.console.is_terminal and time.monotonic() - self._said_at >= quiet_s:
            self._line(state)

    def _line(self, text: str) -> None:
        self._said_at = time.monotonic()
        say(text)
