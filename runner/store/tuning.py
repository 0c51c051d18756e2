"""Which of an implementation's combinations of params are measured again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from runner.store.records import Plan, Row, RowKey

LEADERS = 4


def second_round(plan: Plan, rows: Sequence[Row]) -> Iterator[RowKey]:
    """Each implementation's leaders, side by side. Among many rows, the fastest is often lucky."""
    tuned, repeats = [case for case in plan.cases if case.is_tuned], range(plan.repeats)
    done = {row.key: row for row in rows} if tuned else {}
    for case in tuned:
        keys = case.row_keys()
        if any(key._replace(repeat=repeat) not in done for key in keys for repeat in repeats):
            continue
        times = defaultdict(list)
        for key in keys:
            own = [done[key._replace(repeat=repeat)] for repeat in repeats]
            if all(row.status.is_ranked and row.samples_s for row in own):
                time_s = median(median(row.samples_s) for row in own)
                # The baseline always takes part, whatever its time.
                times[key.impl].append((0.0 if key == keys[0] else time_s, key))
        for _, key in (leader for each in times.values() for leader in sorted(each)[:LEADERS]):
            yield from (key._replace(repeat=repeat, remeasured=True) for repeat in repeats)
