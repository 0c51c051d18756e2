"""The rows that are not `ok`, with their reasons."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from runner.report.page import fields
from runner.report.page.blocks import Section, Text
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed, without_folders


def failures_section(entries: Sequence[Entry]) -> Section | None:
    rows = sorted(
        (row for row in entries if not row.is_ranked), key=lambda r: not r.status.is_failure
    )
    if not rows:
        return None
    answers = []
    for status, number in Counter(row.status for row in rows).items():
        names = listed(f"{r.row.workload} {r.row.impl}" for r in rows if r.status == status)
        answers.append(Text(f"{number:,} {status}: {names}.", "answer", fields.tone_of(status)))
    columns = [
        *fields.keys(rows),
        Field("status", fields.status, "text", "lead"),
        Field("reason", lambda row: without_folders(row.row.reason), "prose", "lead"),
    ]
    blocks = [fields.table("Failed and skipped", rows, columns)]
    return Section("failures", "Failures", "What failed?", answers, [*blocks])
