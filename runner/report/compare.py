"""Matches the rows of two runs, and gives each pair a verdict."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from statistics import geometric_mean
from typing import Any, Generic

from runner.report import units
from runner.report.result import Result, swept_keys
from runner.report.selection import AnyResult, grouped, row_columns, varying
from runner.report.sheet import Column, Sheet
from runner.report.tables import key_columns
from runner.report.verdict import Judgement, Verdict, judge, methods_of
from runner.workload import BadInput

DEFAULT_THRESHOLD = 0.03

IDENTITY = ("workload", "precision", "case", "size", "impl", "params")
FINDINGS = ("old_status", "new_status", "old_s", "new_s", "ratio", "low", "high", "verdict", "why")
_CONDITIONS = ("device_name", "emulated")
_SAME_CODE = "Both sides ran identical code and packages, so no change of yours was measured."


@dataclass
class Pair(Generic[AnyResult]):
    old: AnyResult
    new: AnyResult
    found: Judgement

    @cached_property
    def columns(self) -> dict[str, Any]:
        old, new, found = self.old, self.new, self.found
        findings = (
            *(old.status.value, new.status.value, old.median_s, new.median_s),
            *(found.ratio, found.low, found.high, found.verdict.value, found.why),
        )
        identity = {name: getattr(old.row, name) for name in IDENTITY}
        return old.swept | new.swept | identity | dict(zip(FINDINGS, findings, strict=True))


@dataclass
class Comparison(Generic[AnyResult]):
    pairs: list[Pair[AnyResult]]
    #: The swept keys that tell rows apart beyond their identity.
    swept: list[str]
    unmatched: list[str]
    threshold: float
    #: The rows that only a strict gate fails on, counted. Empty if there are none.
    doubts: str

    @property
    def methods(self) -> list[str]:
        return methods_of(pair.found for pair in self.pairs)

    @property
    def warnings(self) -> list[str]:
        found = list(dict.fromkeys(text for pair in self.pairs for text in _other_conditions(pair)))
        if self.pairs and all(
            pair.old.code and pair.old.code == pair.new.code for pair in self.pairs
        ):
            found.append(_SAME_CODE)
        return found

    def has(self, *verdicts: Verdict) -> bool:
        return any(pair.found.verdict in verdicts for pair in self.pairs)

    @property
    def geomean(self) -> float | None:
        ratios = [pair.found.ratio for pair in self.pairs if pair.found.low > 0]
        return geometric_mean(ratios) if ratios else None


def further_keys(results: Sequence[Result]) -> list[str]:
    """The swept keys that tell rows apart beyond their identity."""
    return [key for key in swept_keys(results) if key not in (*IDENTITY, "sizes", "sizes.shapes")]


def compare(
    old: Sequence[AnyResult], new: Sequence[AnyResult], threshold: float
) -> Comparison[AnyResult]:
    """Where only one side swept a key, each of its rows is compared with the other side's one."""
    old_swept, new_swept = further_keys(old), further_keys(new)
    shared = [key for key in old_swept if key in new_swept]
    swept = list(dict.fromkeys([*old_swept, *new_swept]))
    old_rows, new_rows = _by_identity(old, shared, swept), _by_identity(new, shared, swept)
    matches = (product(rows, new_rows.get(identity, [])) for identity, rows in old_rows.items())
    pairs = [Pair(a, b, judge(a, b, threshold)) for a, b in chain.from_iterable(matches)]
    unmatched = [
        f"Only in {side}: {' '.join(units.label(part) for part in identity[:-1] if part != '')}"
        for side, rows, others in (("OLD", old_rows, new_rows), ("NEW", new_rows, old_rows))
        for identity in rows
        if identity not in others
    ]
    added = chain(*(rows for identity, rows in new_rows.items() if identity not in old_rows))
    were_fine = [*added, *(pair.new for pair in pairs if not pair.old.status.is_failure)]
    doubts = {
        "missing": len(old_rows.keys() - new_rows.keys()),
        "newly failing": sum(result.status.is_failure for result in were_fine),
        **{
            verdict.value: sum(pair.found.verdict == verdict for pair in pairs)
            for verdict in (Verdict.UNCLEAR, Verdict.NOT_COMPARABLE)
        },
    }
    doubted = ", ".join(f"{count} {name}" for name, count in doubts.items() if count)
    return Comparison(pairs, swept, unmatched, threshold, doubted)


def _by_identity(
    results: Sequence[AnyResult], shared: list[str], swept: list[str]
) -> dict[tuple[Any, ...], list[AnyResult]]:
    """Rows of one run that nothing tells apart are matched in order."""
    runs: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    rows = defaultdict(list)
    for result in results:
        asked, names = result.swept, [getattr(result.row, name) for name in IDENTITY]
        earlier = runs[(*map(asked.get, swept), *names)]
        if earlier and earlier[0] != result.run_name:
            raise BadInput(
                f"The runs {earlier[0]} and {result.run_name} both have the row {result.row.size} "
                f"{result.row.impl}. Give the directory of one of them."
            )
        rows[(*(asked.get(key, "") for key in shared), *names, len(earlier))].append(result)
        earlier.append(result.run_name)
    return dict(rows)


def _other_conditions(pair: Pair[AnyResult]) -> Iterator[str]:
    if not (pair.old.is_ranked and pair.new.is_ranked):
        return
    old, new = pair.old.row, pair.new.row
    for name in _CONDITIONS:
        if getattr(old, name) != getattr(new, name):
            yield f"{name} differs: {getattr(old, name)} before, {getattr(new, name)} now."
    if old.cache == new.cache and old.cold_method != new.cold_method:
        yield (
            f"The cold cache was made by {old.cold_method} before, and by {new.cold_method} now. "
            "That moves the time of a call that reads much, so measure the old code again."
        )


def time_or_status(result: Result) -> str:
    return units.seconds(result.median_s) if result.is_ranked else result.status.value


def comparison_sheet(comparison: Comparison[Result]) -> Sheet:
    pairs = comparison.pairs

    def ratios(form: str, known: str) -> list[str]:
        return [
            form.format(pair.found) if getattr(pair.found, known) > 0 else units.BLANK
            for pair in pairs
        ]

    verdicts = [pair.found.verdict.value for pair in pairs]
    values = [
        Column("old", [time_or_status(pair.old) for pair in pairs]),
        Column("new", [time_or_status(pair.new) for pair in pairs]),
        Column("new/old", ratios("{0.ratio:.3f}", "ratio")),
        Column("interval", ratios("{0.low:.3f} to {0.high:.3f}", "high"), spare=1),
        Column("verdict", verdicts, numeric=False),
    ]
    title = ", ".join(f"{n} {name}" for name, n in Counter(verdicts).items()) or "No rows match"
    if comparison.geomean:
        title += f" · geomean of new/old time {comparison.geomean:.3f}"
    keys = [*varying(pairs, [*comparison.swept, *IDENTITY[:3]]), *row_columns(pairs)]
    notes = [" ".join([f"Threshold {comparison.threshold * 100:g}%.", *comparison.methods])]
    notes += [f"Warning: {warning}" for warning in comparison.warnings]
    for why, unclear in grouped(pairs, lambda pair: pair.found.why).items():
        names = ", ".join(units.row_name(pair.columns, keys) for pair in unclear[:4])
        more = f", and {len(unclear) - 4} more" if unclear[4:] else ""
        if why:
            notes.append(f"{unclear[0].found.verdict.capitalize()}, {why}: {names}{more}")
    return Sheet(title, key_columns(pairs, keys), values, [*notes, *comparison.unmatched])
