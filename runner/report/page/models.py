"""How fast is the model? Its rows as a ladder, with their quality, their parts and their swaps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.report import units
from runner.report.page import fields
from runner.report.page.blocks import (
    Axis,
    Block,
    Cell,
    Choice,
    Fold,
    Plot,
    Plots,
    Point,
    Section,
    Text,
)
from runner.report.page.entries import Entry
from runner.report.page.fields import Field
from runner.report.page.series import series_of
from runner.report.parts import ABOUT_PARTS
from runner.report.selection import grouped, leaders

_MOST_PARTS = 7
_RATES = ("tokens_per_s", "samples_per_s")
_COSTS = {"peak_memory_bytes": "memory", "weight_bytes": "weights", "kl": "KL"}
_COSTS |= {"top1_pct": "same top token", "perplexity": "perplexity", "error": "error"}
_KEYS = ("case", "size", "workload", "setting")
_RANDOM = "The weights are random, so quality here says little about a trained model's."


def models_section(entries: Sequence[Entry]) -> Section | None:
    cases = grouped(leaders(entries), lambda row: row.contest).values()
    ladders = [sorted(rows, key=_rung) for rows in cases if any(map(_model_of, rows))]
    by_run = grouped(ladders, lambda ladder: ladder[0].run)
    if not by_run:
        return None
    answers, options = [], []
    for run, own in reversed(by_run.items()):
        for size, same in grouped(own, lambda ladder: ladder[0].row.size).items():
            rows = [row for ladder in same for row in ladder]
            parts = _largest_parts(rows)
            blocks = [block for ladder in same for block in _case(ladder, parts)]
            blocks += _quality(rows)
            options.append((f"{size} · {run.name}" if len(by_run) > 1 else size, blocks))
        answers += [Text(_answer(ladder), "answer", subject=_title(ladder)) for ladder in own]
    return Section("models", "Models", "How fast is the model?", answers, [Choice("Size", options)])


def _model_of(row: Entry) -> str:
    """Empty unless the row ran a whole model."""
    metrics = row.row.metrics
    return str(metrics.get("model") or row.row.workload) if "runtime" in metrics else ""


def _rung(row: Entry) -> tuple[bool, bool, float]:
    return not row.is_baseline, not row.competes, -row.median_s if row.competes else 0.0


def _title(ladder: Sequence[Entry]) -> str:
    first, model = ladder[0], next(filter(None, map(_model_of, ladder)))
    name = first.label(model.partition("@")[0])
    return " ".join(filter(None, [name, first.place, first.setting])) + first.in_run


def _rate(row: Entry) -> str:
    name = next(filter(row.figure, _RATES), "")
    if not name:
        return units.seconds(row.median_s)
    return f"{units.cell(name, row.figure(name))} {units.heading(name)}"


def _is_quantized(row: Entry, baseline: Entry) -> bool:
    return row.competes and row.computes_in != baseline.computes_in


def _answer(ladder: Sequence[Entry]) -> str:
    if not (ranked := [row for row in ladder if row.competes]):
        return "No row is ranked."
    first, best = ranked[0], min(ranked, key=lambda row: row.median_s)
    if best is first:
        return f"{_rate(first)} with {first.row.impl}" + (
            ", which no row beats." if ranked[1:] else "."
        )
    text = f"From {_rate(first)} with {first.row.impl} to {_rate(best)} with {best.row.impl}"
    if not best.wins and best.rival:
        text += f", too close to call against {best.rival.row.impl}"
    if not _is_quantized(best, first):
        return f"{text}."
    costs = (
        f"{title} {units.cell(name, old)} → {units.cell(name, new)}"
        for name, title in (("perplexity", "perplexity"), ("kl", "KL"), ("error", "error"))
        if (old := first.figure(name)) is not None and (new := best.figure(name)) is not None
    )
    cost = next(costs, "its quality is unknown")
    cost += ", with random weights" if best.row.metrics.get("weights") == "random" else ""
    return f"{text} ({best.computes_in}{', emulated' if best.row.emulated else ''}; {cost})."


def _case(ladder: Sequence[Entry], parts: Sequence[str]) -> Iterator[Block]:
    shortest_s = min((row.median_s for row in ladder if row.competes), default=0.0)

    def speed(row: Entry) -> Cell | str:
        if not row.competes:
            return fields.time_or_status(row)
        value = next(filter(None, map(row.figure, _RATES)), row.median_s)
        return Cell(_rate(row), value, "", (round(shortest_s / row.median_s, 4),))

    def how(row: Entry) -> str:
        words = [row.row.metrics.get(name) for name in ("runtime", "computes_in")]
        return ", ".join(str(word) for word in (*words, row.row.emulated and "emulated") if word)

    columns = [
        *fields.keys(ladder, without=(*_KEYS, "run")),
        Field("speed", speed, "bar", "lead"),
        Field("time", lambda row: fields.time_or_status(row) if row.competes else "", role="lead"),
        Field("speed-up", fields.speedup, role="lead"),
        *(fields.metric(name, title) for name, title in _COSTS.items()),
        Field("runs as", how, "text"),
    ]
    yield Text(_title(ladder), "subheading")
    yield fields.table("Ladder", ladder, columns)
    yield from _swaps([row for row in ladder if row.gain and row.gain.predicted])
    yield from _parts([row for row in ladder if row.parts], parts)


def _swaps(rows: Sequence[Entry]) -> Iterator[Block]:
    columns = [
        *fields.keys(rows, without=(*_KEYS, "run")),
        Field(
            "predicted gain", lambda row: fields.number("speedup", row.gain.predicted), role="lead"
        ),
        Field(
            "measured gain",
            lambda row: fields.gain(row.gain.measured, row.gain.margin),
            role="lead",
        ),
        Field("over", lambda row: row.gain.runtime, "text"),
        fields.metric("swapped_calls"),
        Field("why they differ", lambda row: row.gain.why, "prose"),
    ]
    if rows:
        yield fields.table("Swaps", rows, columns, in_details=True)


def _largest_parts(rows: Sequence[Entry]) -> list[str]:
    by_name = grouped((part for row in rows for part in row.parts), lambda part: part.name)
    return sorted(by_name, key=lambda name: -max(p.share for p in by_name[name]))[:_MOST_PARTS]


def _parts(rows: Sequence[Entry], named: Sequence[str]) -> Iterator[Block]:
    """All bars are on one scale of time."""
    if not rows:
        return
    longest_s = max(row.median_s for row in rows)

    def stack(row: Entry) -> Cell:
        seconds = {part.name: part.seconds for part in row.parts}
        lengths = [seconds.get(name, 0.0) for name in named]
        lengths.append(max(row.median_s - sum(lengths), 0.0))
        text = ", ".join(f"{part.name} {units.seconds(part.seconds)}" for part in row.parts[:5])
        return Cell(text, None, "", tuple(round(each / longest_s, 4) for each in lengths))

    keys = fields.keys(rows, without=(*_KEYS, "run"))
    overview = [*keys, Field("time by part", stack, "stack", "lead")]
    yield fields.table("Time by part", rows, overview, [*named, "others"])
    columns = [
        *keys,
        Field("part", lambda line: line[1].name, "text", "lead"),
        Field("time", lambda line: fields.number("_s", line[1].seconds), role="lead"),
        Field("share", lambda line: fields.percent(line[1].share), "bar"),
        Field("calls", lambda line: fields.number("", line[1].calls or None)),
        Field("gain if free", lambda line: fields.number("speedup", line[1].gain_if_free)),
    ]
    lines = [(row, part) for row in rows for part in row.parts]
    yield Fold(
        "Every part", [fields.table("Parts", lines, columns, in_details=True), Text(ABOUT_PARTS)]
    )


def _quality(rows: Sequence[Entry]) -> Iterator[Block]:
    """A sweep over precisions shares its plots."""
    plots: list[Plot] = []
    measured = (row for row in rows if row.competes and row.row.error is not None)
    for same in grouped(measured, lambda row: (_model_of(row), row.place)).values():
        if not any(_is_quantized(row, same[0]) for row in same):
            continue
        has_kl = all(row.figure("kl") is not None for row in same)
        cost, title = ("kl", "KL divergence") if has_kl else ("error", "error")
        rate = next(filter(same[0].figure, _RATES), "median_s")

        def point(row: Entry, cost: str = cost, rate: str = rate) -> Point:
            text = f"{row.row.impl} {row.computes_in}"
            return Point(row.figure(cost) or 0, row.figure(rate) or 0, row.number, text)

        x = Axis(f"{title} from the unchanged model (less is better)", span=[0])
        y = Axis(units.heading(rate), "s" if rate == "median_s" else "", span=[0])
        plots += (Plot(same[0].place, x, y, s, form="labelled") for s in series_of(same, point))
    if plots:
        yield Text("Speed against quality", "subheading")
        yield Plots(plots)
        if any(row.row.metrics.get("weights") == "random" for row in rows):
            yield Text(_RANDOM, tone="unsure")
