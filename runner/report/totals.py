"""Works out each implementation's totals over the cases of a job."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from runner.report.result import Result, Total
from runner.report.selection import grouped, leaders
from runner.store.records import Plan

#: In a workload's `columns`, this asks for the shares of cases that are right, and also faster.
FAST_P = "fast_p"


def add_totals(results: Sequence[Result], plan: Plan) -> None:
    """The plan says which cases there are, so a missing row can't make a total look better."""
    if not (wholes := _wholes(plan)) and FAST_P not in plan.columns:
        return
    by_impl = grouped(leaders(results), lambda result: result.row.impl)
    for name, counts in (wholes or {"": {}}).items():
        cases = [case for case in plan.cases if not name or case.key in counts]
        keys, totals = {case.key for case in cases}, {}
        for impl, own in by_impl.items():
            ranked = [each for each in own if each.is_ranked and each.row.key.of_case in keys]
            total = totals[impl] = Total(name, counts, len(cases), ranked)
            if ranked and len(ranked) == len(cases) and keys <= counts.keys():
                total.total_s = sum(counts[each.row.key.of_case] * each.median_s for each in ranked)
        for impl, total in totals.items():
            baseline = by_impl[impl][0].row.baseline
            baseline_s = totals[baseline].total_s if baseline in totals else None
            if baseline_s and total.total_s and all(each.speedup for each in total.ranked):
                total.speedup = baseline_s / total.total_s
            if FAST_P in plan.columns and (entered := sum(impl in case.impls for case in cases)):
                total.shares = _fast_p(total, totals.get(plan.scored_against or baseline), entered)
        for result in results:
            if not name or result.row.key.of_case in counts:
                result.totals.append(totals[result.row.impl])


def _wholes(plan: Plan) -> dict[str, dict[tuple[str, str, str], int]]:
    """The counts of the cases in each total, as the sizes or the workload give them."""
    wholes: dict[str, dict[tuple[str, str, str], int]] = defaultdict(dict)
    for case in plan.cases:
        by_size = (plan.counts_by_tokens or {"": plan.counts}).items()
        of_size = {name: counts[case.size] for name, counts in by_size if case.size in counts}
        for name, count in (case.occurs or of_size).items():
            wholes[name][case.key] = count
    return wholes


def _fast_p(total: Total, reference: Total | None, cases: int) -> dict[str, float]:
    """Without a time of the reference, nothing is known to be faster or slower."""
    times = {each.contest: each.median_s for each in reference.ranked} if reference else {}
    gains = [times.get(each.contest, 0) / each.median_s for each in total.ranked]
    shares = {"fast_0_pct": 100 * len(gains) / cases}
    for least in (1, 2):
        faster = sum(gain > least for gain in gains)
        shares[f"fast_{least}_pct"] = 100 * faster / cases if times else math.nan
    return shares
