"""The rows that are not `ok`, with their reasons."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from runner.report.page import fields
from runner.report.page.blocks import Section, Text, Tone
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.words import listed, without_folders


def failures_section(entries: Sequence[Entry]) -> Section | None:
    rows = sorted((row for row in entries if not row.is_ok), key=lambda r: r["status"] == "skipped")
    if not rows:
        return None
    answers = []
    for status, number in Counter(row["status"] for row in rows).items():
        names = listed(f"{r.raw.workload} {r.raw.impl}" for r in rows if r["status"] == status)
        tone: Tone = "quiet" if status == "skipped" else "bad"
        answers.append(Text(f"{number:,} {status}: {names}.", "answer", tone))
    columns = [
        *fields.keys(rows),
        Field("status", fields.status, "text", "lead"),
        Field("reason", lambda row: without_folders(row["reason"]), "prose", "lead"),
    ]
    blocks = [fields.table("Failed and skipped", rows, columns)]
    return Section("failures", "Failures", "What failed?", answers, [*blocks])
