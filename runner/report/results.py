"""Run directories to results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.flags import flag_name
from runner.report.result import Result
from runner.report.selection import grouped, leaders
from runner.report.times import times_of
from runner.report.totals import add_totals
from runner.report.units import command_for
from runner.store.columns import BY_NAME, typical
from runner.store.read import StoredJob, Warn, find_jobs, read_job
from runner.store.records import Row, RowKey
from runner.store.snapshot import read_code_hash
from runner.workload import BadInput


def load_results(paths: Iterable[Path], warn: Warn) -> list[Result]:
    """Warns of everything that is unfinished, missing or damaged, and of nothing else."""
    return results_of(read_jobs(paths, warn), warn)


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


def results_of(jobs: Iterable[StoredJob], warn: Warn) -> list[Result]:
    results: list[Result] = []
    unfinished: dict[Path, None] = {}
    for job in jobs:
        try:
            results += _of_job(job)
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            warn(f"{job.path} is damaged, and was left out: {error}")
            continue
        if job.missing or not job.rows:
            unfinished[job.run] = None
    for run in unfinished:
        warn(f"{run} is unfinished. Continue it with: {command_for('resume', run)}")
    return results


def _of_job(job: StoredJob) -> list[Result]:
    run_name, code = job.run.name, read_code_hash(job.path)
    results = []
    for repeats in _by_row(job):
        row = _merged(repeats)
        times = times_of(repeats) if row.status.has_time else None
        results.append(Result(job, run_name, row, len(repeats), times, code))
    # A tuned baseline counts with its best params, as it does in the totals.
    best = {(result.contest, result.row.impl): result for result in leaders(results)}
    for result in results:
        result.baseline = best.get((result.contest, result.row.baseline))
        result.unchanged = best.get((result.contest, str(result.row.metrics.get("unchanged_row"))))
    add_totals(results, job.plan)
    return results


def _by_row(job: StoredJob) -> list[list[Row]]:
    """The repeats of each row, in the order that the job planned them."""
    planned: dict[RowKey, list[Row]] = {
        key: [] for case in job.plan.cases for key in case.row_keys()
    }
    groups = (
        planned | grouped((row for row in job.rows if row.counts), lambda row: row.key.first)
    ).values()
    return [[row for row in rows if row.remeasured] or rows for rows in groups if rows]


def _merged(repeats: Sequence[Row]) -> Row:
    """The worst repeat decides the status."""
    if len(repeats) == 1:
        return repeats[0]
    worst = min(repeats, key=lambda row: (row.status.has_time, row.status.is_ranked))
    rows = repeats if worst.status.has_time else [worst]
    metrics = defaultdict(list)
    for name, value in (item for row in rows for item in row.metrics.items()):
        if value is not None:
            metrics[name].append(value)
    return replace(
        worst,
        samples_s=[sample for row in rows for sample in row.samples_s],
        error=max((row.error for row in rows if row.error is not None), default=None),
        emulated=any(row.emulated for row in rows),
        flags=list(_flags(repeats)),
        metrics={
            name: BY_NAME[name].combine(values) if name in BY_NAME else typical(values)
            for name, values in metrics.items()
        },
    )


def _flags(repeats: Sequence[Row]) -> Iterator[str]:
    """One of each kind. A figure from one process must not pass for that of all."""
    by_name = defaultdict(list)
    for row in repeats:
        for name, flag in {flag_name(flag): flag for flag in row.flags}.items():
            by_name[name].append(flag)
    for name, (first, *others) in by_name.items():
        if others.count(first) == len(repeats) - 1:
            yield first
            continue
        share = f"in {len(others) + 1} of {len(repeats)} processes"
        yield f"{name}: {share}{'; in one' if others else ''},{first.partition(':')[2]}"
