"""The commands that read saved runs: summary, compare, history and report."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from runner.files import write_atomically
from runner.report import dashboards, export
from runner.report.compare import DEFAULT_THRESHOLD, Comparison, compare, comparison_sheet
from runner.report.extra_sheets import kernels_sheet, parts_sheet, totals_sheets
from runner.report.frames import frame_of, frame_of_pairs
from runner.report.history import history_sheet, tie_warnings, timelines
from runner.report.result import Result
from runner.report.results import load_results
from runner.report.selection import leaders, require_column, select
from runner.report.tables import pivot, pivot_sheet, result_sheets
from runner.report.verdict import Verdict
from runner.terminal import say, show
from runner.workload import BadInput

FOR_PEOPLE = ("table", "markdown")


def load(*paths: Path) -> tuple[list[Result], bool]:
    """The results, and whether nothing was unfinished, missing or damaged."""
    problems: list[str] = []
    results = load_results(paths, problems.append)
    for problem in problems:
        say(problem)
    return results, not problems


def summary_command(arguments: argparse.Namespace) -> int:
    results = select(load_results(arguments.paths, say), arguments.where)
    if arguments.best:
        results = leaders(results)
    across, value = arguments.across or "impl", arguments.value or "median_s"
    if arguments.format in dashboards.FORMATS:
        for each in (result for result in results if not result.is_ranked):
            say(f"Left out, as it is {each.status}: {each.row.size} {each.row.impl}")
        results = [result for result in results if result.is_ranked]
        print(dashboards.FORMATS[arguments.format](results), end="")
    elif not (results and (arguments.pivot or arguments.across or arguments.value)):
        show_results(results, arguments)
    elif arguments.format in FOR_PEOPLE:
        show([pivot_sheet(results, across, value)], arguments.format)
    else:
        require_column(results, value)
        # Beside the others, and without its status, an unproven time would pass for a proven one.
        cells = [
            each.columns.get(value) if each.is_ranked or value == "status" else None
            for each in results
        ]
        _export(pd.DataFrame(pivot(results, across, cells)[1]), arguments.format)
    return 0 if results else 1


def compare_command(arguments: argparse.Namespace) -> int:
    (old, _), (new, is_whole) = load(arguments.old), load(arguments.new)
    comparison = show_comparison(
        select(old, arguments.where), select(new, arguments.where), arguments
    )
    # A gate that compared nothing, or only part of the new run, must not pass.
    has_compared = comparison.has(*set(Verdict) - {Verdict.UNMEASURED, Verdict.NOT_COMPARABLE})
    if arguments.strict and comparison.doubts:
        say(f"--strict fails on these rows: {comparison.doubts}.")
        return 1
    return (
        0 if is_whole and has_compared and not comparison.has(Verdict.SLOWER, Verdict.BROKEN) else 1
    )


def history_command(arguments: argparse.Namespace) -> int:
    results, threshold = (
        load_results(arguments.paths, say),
        arguments.threshold or DEFAULT_THRESHOLD,
    )
    steps = [step for timeline in timelines(results, threshold) for step in timeline]
    for warning in tie_warnings(steps):
        say(warning)
    steps = select(steps, arguments.where)
    if arguments.format in FOR_PEOPLE:
        show([history_sheet(steps)], arguments.format)
    else:
        _export(pd.DataFrame([step.columns for step in steps]), arguments.format)
    return 0 if steps else 1


def report_command(arguments: argparse.Namespace) -> int:
    from runner.report.page.html import render_report

    page = render_report(arguments.paths, say)
    write_output(arguments.output, page, (".html", ".htm"))
    return 0


def write_output(file: Path, text: str, suffixes: tuple[str, ...]) -> None:
    if file.exists() and file.suffix.lower() not in suffixes:
        raise BadInput(f"{file} exists, and is no {suffixes[0]} file. Choose another -o.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "not a file name"
        raise BadInput(f"Can't write {file}: {cause}. Choose another -o.") from None
    say(f"Wrote {file}")


def show_results(results: Sequence[Result], arguments: argparse.Namespace) -> None:
    if not results:
        say("There are no rows to show.")
    if arguments.format in FOR_PEOPLE:
        sheets = [*result_sheets(results), *totals_sheets(results)]
        if arguments.parts:
            sheets.append(parts_sheet(results))
        if arguments.kernels:
            sheets.append(kernels_sheet(results))
        show(sheets, arguments.format)
        return
    frame = frame_of(results)
    if arguments.parts:
        frame["parts"] = [json.dumps([part._asdict() for part in each.parts]) for each in results]
    if arguments.kernels:
        frame["kernel_times"] = [json.dumps(result.row.kernel_times_s) for result in results]
    _export(frame, arguments.format)


def show_comparison(
    old: Sequence[Result], new: Sequence[Result], arguments: argparse.Namespace
) -> Comparison[Result]:
    comparison = compare(old, new, arguments.threshold or DEFAULT_THRESHOLD)
    sheet = comparison_sheet(comparison)
    if arguments.format in FOR_PEOPLE:
        show([sheet], arguments.format)
    else:
        _export(frame_of_pairs(comparison), arguments.format)
        for line in (sheet.title, *sheet.notes):
            say(line)
    return comparison


def _export(frame: pd.DataFrame, form: str) -> None:
    separator = "\t" if form == "tsv" else ","
    print(export.as_json(frame) if form == "json" else export.delimited(frame, separator), end="")
