"""The rows that are not ranked, with their reasons."""

from __future__ import annotations

from collections.abc import Sequence

from runner.report.page import fields
from runner.report.page.blocks import Cell, Section, Text
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed, without_folders
from runner.report.selection import grouped


def failures_section(entries: Sequence[Entry]) -> Section | None:
    rows = [row for row in entries if not row.competes]
    if not rows:
        return None
    rows.sort(key=lambda row: (not row.status.is_failure, not row.times))
    answers = []
    for state, same in grouped(rows, _state).items():
        names = listed(f"{row.row.workload} {row.row.impl}" for row in same)
        answers.append(Text(f"{len(same):,} {state.text}: {names}.", "answer", state.tone))
    columns = [
        *fields.keys(rows),
        Field("status", _state, "text", "lead"),
        Field("reason", lambda row: without_folders(row.row.reason or row.doubt), "prose", "lead"),
    ]
    blocks = [fields.table("Failed and skipped", rows, columns)]
    return Section("failures", "Failures", "What failed?", answers, [*blocks])


def _state(row: Entry) -> Cell:
    return Cell("in doubt", None, "unsure") if row.is_ranked else fields.status(row)
