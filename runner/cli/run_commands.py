"""The commands that measure: run, reproduce and resume."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli.hydra_flags import answer_hydra_flags
from runner.report.sheet import Column, Sheet
from runner.runs import engine
from runner.runs.request import Request
from runner.terminal import Terminal, say, show

if TYPE_CHECKING:
    from runner.report.result import Result


def run_command(arguments: argparse.Namespace) -> int:
    if answer_hydra_flags(arguments):
        return 0
    return _present(engine.start(Request.of(arguments), Terminal()), arguments)


def resume_command(arguments: argparse.Namespace) -> int:
    return _present(engine.resume(Request.of(arguments), Terminal()), arguments)


def reproduce_command(arguments: argparse.Namespace) -> int:
    from runner.cli.read_commands import FOR_PEOPLE, load, show_comparison

    old, new, changes = engine.reproduce(Request.of(arguments), Terminal(), arguments.snapshot)
    if arguments.format in FOR_PEOPLE:
        title = f"{len(changes) or 'No'} differences in hardware, software and source"
        listed = [Column("difference", list(changes), numeric=False)] if changes else []
        show([Sheet(title, listed, [], is_prose=True)], arguments.format)
        print()
    else:
        for change in changes:
            say(change)
    results, is_whole = load(new)
    show_comparison(load(old)[0], results, arguments)
    return _conclude(new, results, is_whole)


def _present(run: Path, arguments: argparse.Namespace) -> int:
    from runner.cli.read_commands import load, show_results

    results, is_whole = load(run)
    show_results(results, arguments)
    return _conclude(run, results, is_whole)


def _conclude(run: Path, results: list[Result], is_whole: bool) -> int:
    say(f"Saved in {run}")
    statuses = {result.status for result in results}
    has_failed = any(status.is_failure for status in statuses)
    return 0 if is_whole and not has_failed and any(s.has_time for s in statuses) else 1
