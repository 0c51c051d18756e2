"""The commands that read saved runs: summary, compare, history and report."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import pandas as pd

from runner.files import write_atomically
from runner.report import export
from runner.report.compare import DEFAULT_THRESHOLD, Comparison, compare, comparison_sheet
from runner.report.extra_sheets import kernels_sheet, totals_sheets
from runner.report.frame import load_frame, read_jobs, select
from runner.report.history import history, history_sheet
from runner.report.tables import pivot_frame, pivot_sheet, result_sheets
from runner.report.totals import best
from runner.terminal import say, show
from runner.workload import BadInput

FOR_PEOPLE = ("table", "markdown")


def summary_command(arguments: argparse.Namespace) -> int:
    frame = select(load_frame(arguments.paths, say, arguments.kernels), arguments.where)
    frame = best(frame) if arguments.best else frame
    across, value = arguments.across or "impl", arguments.value or "median_s"
    if frame.empty or not (arguments.pivot or arguments.across or arguments.value):
        show_results(frame, arguments.format)
    elif arguments.format in FOR_PEOPLE:
        show([pivot_sheet(frame, across, value)], arguments.format)
    else:
        _export(pivot_frame(frame, across, value), arguments.format)
    return int(frame.empty)


def compare_command(arguments: argparse.Namespace) -> int:
    old, new = (
        select(load_frame([path], say), arguments.where) for path in (arguments.old, arguments.new)
    )
    comparison = show_comparison(old, new, arguments)
    # A gate that compared nothing, or only part of the new run, must not pass.
    compared = comparison.pairs["verdict"].ne("unmeasured").any()
    if doubts := arguments.strict and comparison.doubts:
        say(f"--strict fails on these rows: {doubts}.")
    return int(comparison.regressed or bool(doubts) or not compared or not new.attrs["whole"])


def history_command(arguments: argparse.Namespace) -> int:
    jobs = list(read_jobs(arguments.paths, say))
    frame = select(history(jobs, arguments.threshold or DEFAULT_THRESHOLD, say), arguments.where)
    if arguments.format in FOR_PEOPLE:
        show([history_sheet(frame)], arguments.format)
    else:
        _export(frame, arguments.format)
    return int(frame.empty)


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


def show_results(frame: pd.DataFrame, form: str) -> None:
    if frame.empty:
        say("There are no rows to show.")
    if form in FOR_PEOPLE:
        kernels = [kernels_sheet(frame)] if "raw" in frame else []
        show([*result_sheets(frame), *totals_sheets(frame), *kernels], form)
    else:
        _export(frame, form)


def show_comparison(
    old: pd.DataFrame, new: pd.DataFrame, arguments: argparse.Namespace
) -> Comparison:
    comparison = compare(old, new, arguments.threshold or DEFAULT_THRESHOLD)
    sheet = comparison_sheet(comparison)
    if arguments.format in FOR_PEOPLE:
        show([sheet], arguments.format)
    else:
        _export(comparison.pairs, arguments.format)
        for line in (sheet.title, *sheet.notes):
            say(line)
    return comparison


def _export(frame: pd.DataFrame, form: str) -> None:
    if "raw" in frame:
        times = [json.dumps(row.kernel_times_s) for row in frame["raw"]]
        frame = frame.drop(columns=["raw", "folder"]).assign(kernel_times=times)
    separator = "\t" if form == "tsv" else ","
    print(export.as_json(frame) if form == "json" else export.delimited(frame, separator), end="")
