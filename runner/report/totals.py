"""What holds for an implementation over all of a job's cases, and its best params in each."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from runner.store.records import Plan
from runner.store.tuning import split_name

_CASE = ("precision", "size", "case")
#: In a workload's `columns`, this asks for the shares of cases that are right, and also faster.
FAST_P = "fast_p"
#: By workload: the implementation that its suite's fast_p refers to, whatever the baseline.
_REFERENCES = {"kernelbench": "model", "definition": "reference"}


def rank(record: Any) -> tuple[bool, bool, float]:
    """A row that was measured only once may owe its time to luck, so it comes later."""
    is_ok = record["status"] == "ok"
    return not is_ok, not record["remeasured"], record["median_s"] if is_ok else 0.0


def best(frame: pd.DataFrame) -> pd.DataFrame:
    """One row per implementation and case: the fastest `ok` one, or else a failed one."""
    groups = defaultdict(list)
    for index, record in enumerate(frame.to_dict("records")):
        groups[tuple(record[name] for name in ("run", "job", *_CASE, "impl"))].append(
            (rank(record), index)
        )
    return frame.iloc[[min(group)[1] for group in groups.values()]]


def add_totals(records: Sequence[dict[str, Any]], plan: Plan) -> None:
    """The plan says which cases there are, so a missing row can't make a total look better."""
    if not plan.counts and FAST_P not in plan.columns:
        return
    winners: dict[str, dict[Any, Any]] = defaultdict(dict)
    for record in sorted(records, key=rank):
        winners[record["impl"]].setdefault(tuple(record[name] for name in _CASE), record)
    totals: dict[str, dict[str, Any]] = {}
    for impl, won in winners.items():
        cases = [case for case in plan.cases if any(split_name(n)[0] == impl for n in case.impls)]
        right = [record for record in won.values() if record["status"] == "ok"]
        totals[impl] = {"ok_cases": len(right), "cases": len(plan.cases)}
        if len(right) == len(plan.cases) and all(case.size in plan.counts for case in cases):
            totals[impl]["total_s"] = sum(plan.counts[r["size"]] * r["median_s"] for r in right)
        if FAST_P in plan.columns and cases:
            totals[impl] |= _fast_p(won, winners, len(cases))
    for record in records:
        record |= totals[record["impl"]]
        if plan.counts:
            record["count"] = plan.counts.get(record["size"])


def total_speedups(rows: Sequence[Any]) -> list[float | None]:
    """For each row, its baseline's total over its own, if both have one."""
    known = (row for row in rows if pd.notna(row.get("total_s")))
    totals = {(row["run"], row["job"], row["impl"]): row["total_s"] for row in known}

    def speedup(row: Any) -> float | None:
        names = split_name(row["baseline"])[0], row["impl"]
        baseline, own = (totals.get((row["run"], row["job"], name)) for name in names)
        return baseline / own if baseline and own else None

    return list(map(speedup, rows))


def _fast_p(won: dict[Any, Any], winners: dict[str, Any], cases: int) -> dict[str, float]:
    """Without a time of the reference, nothing is known to be faster or slower."""
    some = next(iter(won.values()))
    reference = winners.get(_REFERENCES.get(some["workload"], split_name(some["baseline"])[0]), {})
    times = {case: row["median_s"] for case, row in reference.items() if row["status"] == "ok"}
    gains = [times.get(case, 0) / r["median_s"] for case, r in won.items() if r["status"] == "ok"]
    shares = {"fast_0_pct": 100 * len(gains) / cases}
    for least in (1, 2):
        faster = sum(gain > least for gain in gains)
        shares[f"fast_{least}_pct"] = 100 * faster / cases if times else math.nan
    return shares
