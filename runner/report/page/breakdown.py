"""Where does the time go? By stage, by kind of kernel and by kernel, with the counters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from runner.report import units
from runner.report.page import fields
from runner.report.page.blocks import Block, Cell, Choice, Section, Text
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.phrases import listed
from runner.report.parts import KINDS, kind_of
from runner.report.selection import grouped

_COUNTERS = {"tensor_pct": "tensor cores", "dram_pct": "memory", "occupancy_pct": "occupancy"}


class _Part(NamedTuple):
    row: Entry
    name: str
    #: Launches in a call, or how often a stage was passed in one.
    times: float | None
    seconds: float | None
    share: float | None


def breakdown_section(entries: Sequence[Entry]) -> Section | None:
    answers, options = [], []
    for workload, rows in grouped(entries, lambda entry: entry.row.workload).items():
        answer = [Text(text, "answer", subject=workload) for text in _answer(rows)]
        if blocks := [*_stages(rows), *_kinds(rows), *_kernels(rows), *_counters(rows)]:
            options.append((workload, [*answer, *blocks]))
            answers += answer
    title = "Where does the time go?"
    return (
        Section("time", "Time", title, answers, [Choice("Workload", options)]) if options else None
    )


def _kernel_times(row: Entry) -> dict[str, float]:
    """Only `ok` rows have times."""
    return {
        name: time for name, time in row.row.kernel_times_s.items() if time > 0 and row.is_ranked
    }


def _shares_by_kind(row: Entry) -> dict[str, float]:
    times, shares = _kernel_times(row), dict.fromkeys(KINDS, 0.0)
    total = sum(times.values())
    for name, time in times.items():
        shares[kind_of(name)] += time / total
    return shares


def _stages_of(row: Entry) -> Iterator[_Part]:
    """The stages up to `load`, which holds them, are the set-up. The others are within a call."""
    stages = {name: times for name, times in row.row.stages_s.items() if times}
    names = list(stages)
    set_up = names[: names.index("load") + 1] if "load" in names else []
    if not (row.is_ranked and row.times):
        return
    calls = max(row.times.samples / row.repeats, 1)
    for name in names[len(set_up) :]:
        each, times = median(stages[name]), len(stages[name]) / calls
        yield _Part(row, name, times, each, sum(stages[name]) / calls / row.times.mean_s)


def _answer(rows: Sequence[Entry]) -> Iterator[str]:
    """About the longest call, where there is the most to gain."""
    known = [row for row in rows if _kernel_times(row) or any(_stages_of(row))]
    for row in sorted(known, key=lambda row: -row.median_s)[:1]:
        text = f"The longest call is {row.name}{row.in_run}, at {units.seconds(row.median_s)}."
        if stage := max(_stages_of(row), key=lambda part: part.share or 0, default=None):
            text += f" Its stage {stage.name} takes {stage.share:.0%}."
        if _kernel_times(row):
            top = Counter(_shares_by_kind(row)).most_common(3)
            kinds = ", ".join(f"{share:.0%} {kind}" for kind, share in top if share >= 0.005)
            text += f" Profiled kernels: {kinds}."
        yield text


def _time_and_share(title: str) -> list[Field]:
    return [
        Field(title, lambda part: fields.number("_s", part.seconds), role="lead"),
        Field("share", lambda part: fields.percent(part.share), "bar", "lead"),
    ]


def _stages(rows: Sequence[Entry]) -> Iterator[Block]:
    if parts := [part for row in rows for part in _stages_of(row)]:
        columns = [
            *fields.keys(rows),
            Field("stage", lambda part: part.name, "text", "lead"),
            *_time_and_share("each"),
            Field("in a call", lambda part: fields.number("", part.times)),
        ]
        yield Text("By stage", "subheading")
        yield fields.table("Stages", parts, columns, in_details=True)
        yield Text("A share is of the whole call. A stage may lie within another.")


def _kinds(rows: Sequence[Entry]) -> Iterator[Block]:
    if timed := [row for row in rows if _kernel_times(row)]:

        def stack(row: Entry) -> Cell:
            return fields.stack(list(_shares_by_kind(row).values()), KINDS)

        columns = [
            *fields.keys(rows),
            Field("kinds", stack, "stack", "lead"),
            Field("all kernels", lambda row: fields.number("_s", sum(_kernel_times(row).values()))),
            Field("the call", fields.time_or_status),
            fields.metric("launches"),
        ]
        yield Text("By kind of kernel", "subheading")
        yield fields.table("Kinds of kernel", timed, columns, KINDS, in_details=True)
        yield Text(
            "A kind is guessed from the kernel's name. The kernels are those of one call, or of "
            "the part that the workload profiles, such as one step. On a CPU they are operators."
        )
        if over := [r for r in timed if sum(_kernel_times(r).values()) > 1.02 * r.median_s]:
            yield Text(
                f"For {listed(row.name for row in over)}, the kernels add up to more than the "
                "call. Kernels can overlap, and they are profiled in a separate call, which the "
                "profiler slows down. The call's own time is the one that counts."
            )


def _kernels(rows: Sequence[Entry]) -> Iterator[Block]:
    parts = []
    for row in rows:
        times = _kernel_times(row)
        total = sum(times.values())
        for name in sorted(row.row.kernels | times, key=lambda name: -times.get(name, 0)):
            time = times.get(name)
            parts.append(_Part(row, name, row.row.kernels.get(name), time, time and time / total))
    if parts:
        columns = [
            *fields.keys(rows),
            Field("kernel", lambda part: part.name, "code", "lead"),
            *_time_and_share("time"),
            Field("launches", lambda part: fields.number("", part.times)),
            Field("kind", lambda part: kind_of(part.name), "text"),
        ]
        yield Text("By kernel", "subheading")
        yield fields.table("Kernels", parts, columns, in_details=True)


def _counters(rows: Sequence[Entry]) -> Iterator[Block]:
    def bar(column: str) -> Field:
        def read(row: Entry) -> Cell | str:
            value = row.figure(column)
            return fields.percent(None if value is None else value / 100)

        return Field(_COUNTERS[column], read, "bar", "" if column == "occupancy_pct" else "lead")

    if counted := [row for row in rows if row.row.metrics.get("counted_kernel")]:
        columns = [
            *fields.keys(counted),
            *map(bar, _COUNTERS),
            fields.metric("registers"),
            fields.metric("spill_bytes", "spills"),
            Field("kernel", lambda row: str(row.row.metrics["counted_kernel"]), "code"),
        ]
        yield Text("Counters", "subheading")
        yield fields.table("Counters", counted, columns, in_details=True)
        yield Text("Nsight Compute's figures for each call's longest kernel.")
