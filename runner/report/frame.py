"""Run directories to one DataFrame, with a row per case and implementation."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from runner.config.errors import unknown
from runner.flags import Flag, flag_name
from runner.jitter import DEJITTERED
from runner.report.columns import COLUMNS, LATER_COLUMNS, METRICS, combined, typical
from runner.report.totals import add_totals, rank
from runner.report.units import command_for
from runner.statistics import log_half_width, pooled_spread, summarize, t_quantile
from runner.store.read import StoredJob, Warn, find_jobs, read_job
from runner.store.records import Row, RowKey, Status
from runner.store.tuning import split_name
from runner.workload import BadInput

MEDIAN = ("median_s", "ci_low_s", "ci_high_s")
FLAG_SEPARATOR = " | "
_NUMERIC = ("rate", "rate_p95", "speedup", "speedup_low", "speedup_high", "error", "flops", "bytes")
_LONGEST_KERNEL_LIST = 400
_FEWEST_FOR_AN_INTERVAL = 9


def read_jobs(paths: Iterable[Path], warn: Warn) -> Iterator[StoredJob]:
    seen = set()
    for path in paths:
        found = False
        for job in find_jobs(path, warn):
            found = True
            if (identity := job.resolve()) not in seen:
                seen.add(identity)
                yield read_job(job, warn)
        if not found:
            raise BadInput(f"There is no run in {path}. Runs are written under outputs/.")


def load_frame(paths: Iterable[Path], warn: Warn, with_raw: bool = False) -> pd.DataFrame:
    """`attrs["whole"]` is false if anything was unfinished, missing or damaged."""
    problems: list[str] = []
    frame = frame_of(read_jobs(paths, problems.append), problems.append, with_raw)
    for problem in problems:
        warn(problem)
    frame.attrs["whole"] = not problems
    return frame


def frame_of(jobs: Iterable[StoredJob], warn: Warn, with_raw: bool = False) -> pd.DataFrame:
    """`attrs` holds the swept keys, and how each workload likes its table.

    `with_raw` adds the columns `raw`, a Row with the samples of all repeats, and `folder`.
    """
    records: list[dict[str, Any]] = []
    swept: dict[str, None] = {}
    layouts: dict[str, dict[str, Any]] = {}
    unfinished = []
    for job in jobs:
        try:
            records += _job_records(job, with_raw)
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            warn(f"{job.path} is damaged, and was left out: {error}")
            continue
        swept |= dict.fromkeys(job.plan.swept)
        if job.rows:
            layouts[job.rows[0].workload] = {"columns": job.plan.columns, "pivot": job.plan.pivot}
        if job.missing or not job.rows:
            unfinished.append(job)
    for run in dict.fromkeys(job.run for job in unfinished):
        warn(f"{run} is unfinished. Continue it with: {command_for('resume', run)}")
    names = dict.fromkeys(
        [
            *COLUMNS,
            *LATER_COLUMNS,
            "label",
            *swept,
            *(name for record in records for name in record),
        ]
    )
    frame = pd.DataFrame(records, columns=list(names))
    numeric = [name for name in COLUMNS if name in _NUMERIC or name.endswith("_s")]
    frame = frame.astype(dict.fromkeys(numeric, float))
    frame.attrs = {"swept": list(swept), "layouts": layouts}
    return frame


def _group_repeats(job: StoredJob) -> list[list[Row]]:
    """The rows of each case and implementation, in the order that the job planned them."""
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for case in job.plan.cases:
        groups |= {case.key(impl, 0): [] for impl in case.impls}
    for row in job.rows:
        groups[RowKey(row.precision, row.size, row.case, row.name, 0)].append(row)
    return [[row for row in rows if row.remeasured] or rows for rows in groups.values() if rows]


def _job_records(job: StoredJob, with_raw: bool) -> list[dict[str, Any]]:
    swept = {key: _swept_value(value) for key, value in job.plan.swept.items()}
    common = {"run": job.run.name, "job": job.plan.job, "swept": json.dumps(swept) if swept else ""}
    # Where a swept key is a column too, such as `timer`, the column says what really ran.
    groups = _group_repeats(job)
    given = {"label": job.plan.label, "asked": job.plan.asked}
    records: list[dict[str, Any]] = [swept | given | _record(rows) | common for rows in groups]
    if with_raw:
        for record, rows in zip(records, groups, strict=True):
            samples = [sample for row in rows for sample in row.samples_s]
            record |= {"raw": replace(rows[0], samples_s=samples), "folder": job.path}
    # A tuned baseline counts with its best params, as it does in the totals.
    winners: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}
    for (row, *_), record in sorted(zip(groups, records, strict=True), key=lambda p: rank(p[1])):
        winners.setdefault((row.precision, row.size, row.case, row.impl), (row.name, record))
    for (row, *_), record in zip(groups, records, strict=True):
        wanted = (row.precision, row.size, row.case, split_name(row.baseline)[0])
        record["baseline"], baseline = winners.get(wanted, (row.baseline, {}))
        if "median_s" in baseline and "median_s" in record:
            speedup = record["speedup"] = baseline["median_s"] / record["median_s"]
            if not (has_interval(record) and has_interval(baseline)):
                continue
            width = 0.0 if record is baseline else math.hypot(width_of(record), width_of(baseline))
            record["speedup_low"] = speedup * math.exp(-width)
            record["speedup_high"] = speedup * math.exp(width)
    add_totals(records, job.plan)
    return records


def has_interval(record: Any) -> bool:
    """Of a few samples in one process, only the range is known."""
    return record["samples"] >= (2 if record["repeats"] > 1 else _FEWEST_FOR_AN_INTERVAL)


def width_of(record: Any) -> float:
    return log_half_width(record["ci_low_s"], record["ci_high_s"])


def _swept_value(value: Any) -> Any:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list | dict) else value


def _record(repeats: Sequence[Row]) -> dict[str, Any]:
    """One failed repeat fails the row."""
    repeats = _of_one_method(repeats)
    failed = [row for row in repeats if row.status != Status.OK][:1]
    (row, *_) = rows = failed or repeats
    kernels = ", ".join(f"{count}× {name}" for name, count in row.kernels.items())
    record = {
        name: combined(combine, [getattr(each, name) for each in rows])
        for name, combine in (COLUMNS | LATER_COLUMNS).items()
        if combine
    }
    if row.cache == "cold" and not row.cold_method:
        record["cold_method"] = "written-flush"
    for name in (name for each in rows for name in each.metrics if name not in COLUMNS):
        record[name] = combined(METRICS.get(name, typical), [r.metrics.get(name) for r in rows])
    record |= {
        "status": row.status.value,
        "flags": FLAG_SEPARATOR.join(_flags(repeats)),
        "repeats": len(repeats),
        "samples": 0,
        "unit": _unit(row),
        "launches": sum(row.kernels.values()) or None,
        "kernels": kernels[:_LONGEST_KERNEL_LIST],
    }
    # A failed command must never look fast, so only `ok` rows have times.
    if row.status == Status.OK:
        record |= _times(repeats)
        if work := (row.flops and row.flops / 1e12) or (row.bytes and row.bytes / 1e9):
            record |= {"rate": work / record["median_s"], "rate_p95": work / record["p95_s"]}
    return record


def _flags(repeats: Sequence[Row]) -> Iterator[str]:
    """One of each kind. A figure from one process must not pass for that of all."""
    by_name = defaultdict(list)
    for row in repeats:
        for name, flag in {flag_name(flag): flag for flag in row.flags}.items():
            by_name[name].append(flag)
    for name, (first, *others) in by_name.items():
        if others.count(first) == len(repeats) - 1:
            yield first
        else:
            share = f"in {len(others) + 1} of {len(repeats)} processes{'; in one' * bool(others)}"
            yield f"{name}: {share},{first.partition(':')[2]}"


def _of_one_method(repeats: Sequence[Row]) -> Sequence[Row]:
    """Older runs could time a row's repeats in different ways, whose samples don't mix."""
    methods = Counter(row.method for row in repeats if row.status == Status.OK)
    if len(methods) < 2:
        return repeats
    ((usual, count),) = methods.most_common(1)
    flag = Flag.MIXED_METHODS.because(f"only the {count} repeats timed as {' '.join(usual)} count")
    kept = (row for row in repeats if row.method == usual or row.status != Status.OK)
    return [replace(row, flags=[*row.flags, flag]) for row in kept]


def _unit(row: Row) -> str:
    if row.flops:
        return "TOPS" if row.precision.startswith("int") else "TFLOPS"
    return "GB/s" if row.bytes else ""


def _times(repeats: Sequence[Row]) -> dict[str, Any]:
    samples = [sample for row in repeats for sample in row.samples_s]
    if not samples:
        raise ValueError("an ok row has no samples")
    times: dict[str, Any] = {"samples": len(samples), **summarize(samples)}
    if len(repeats) > 1:
        medians = [median(row.samples_s) for row in repeats]
        times.update(zip(MEDIAN, _across_processes(medians), strict=True))
        times["process_medians"] = json.dumps(medians)
        times["process_minima"] = json.dumps([min(row.samples_s) for row in repeats])
        if any(row.pace for row in repeats):
            times["process_paces"] = json.dumps([row.pace for row in repeats], default=vars)
    return times | _dejittered(repeats)


def _dejittered(repeats: Sequence[Row]) -> dict[str, Any]:
    """Blank unless every repeat recorded it, as only the kernel timer does."""
    recorded: list[list[Any]] = [[row.metrics.get(name) for name in DEJITTERED] for row in repeats]
    if not all(isinstance(value, float) and value > 0 for values in recorded for value in values):
        return {name: math.nan for name in DEJITTERED if name in repeats[0].metrics}
    medians = [middle for middle, _, _ in recorded]
    merged = _across_processes(medians) if len(repeats) > 1 else recorded[0]
    each = {"process_dejittered": json.dumps(medians)} if len(repeats) > 1 else {}
    return {**dict(zip(DEJITTERED, merged, strict=True)), **each}


def _across_processes(medians: Sequence[float]) -> tuple[float, float, float]:
    """Samples of one process share its luck, so each process counts as one observation."""
    spread, (count,) = pooled_spread([math.log(time) for time in medians])
    factor = math.exp(t_quantile(count - 1, 0.975) * spread / math.sqrt(count))
    middle = median(medians)
    return middle, middle / factor, middle * factor


def require_column(frame: pd.DataFrame, name: str) -> None:
    if name not in frame.columns:
        raise BadInput(unknown("column", name, frame.columns))


def select(frame: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """The rows that meet every `COLUMN=A,B` or `COLUMN!=A,B`."""
    for condition in conditions:
        name, equals, values = condition.partition("=")
        if not equals:
            raise BadInput(f"Can't read the filter '{condition}'. Write COLUMN=VALUE.")
        column = name.removesuffix("!")
        require_column(frame, column)
        texts = frame[column].map(lambda v: f"{v:.15g}" if isinstance(v, float) else str(v))
        matches = texts.str.lower().isin([values.lower(), *values.lower().split(",")])
        frame = frame[~matches if name.endswith("!") else matches]
    return frame


def varying(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """The columns with more than one value. Blanks, as in skipped rows, don't count."""
    present = (name for name in dict.fromkeys(names) if name in frame.columns)
    return [name for name in present if len(set(frame[name].dropna()) - {""}) > 1]


def is_tuned(frame: pd.DataFrame) -> bool:
    return any(str(params).startswith("{") for params in frame["params"])


def identifying_columns(frame: pd.DataFrame) -> list[str]:
    """The fewest columns that tell the rows apart, ending with size and impl."""
    swept = [key for key in frame.attrs.get("swept", []) if not key.startswith("sizes")]
    names = varying(frame, ["workload", "device_name", "precision", *swept, "case"])
    if frame["case"].astype(bool).any() and "case" not in names:
        names.append("case")
    last = ["size", "impl", *["params"] * is_tuned(frame)]
    for extra in ("label", "mode", "cache", "timer", "regime", "run", "job"):
        if frame.duplicated([*names, *last]).any() and extra not in names:
            names = [*varying(frame, [extra]), *names]
    return [*names, *last]
