"""Matches the rows of two runs, and gives each pair a verdict."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain, product
from statistics import geometric_mean
from typing import Any

import pandas as pd

from runner.report import units
from runner.report.frame import is_tuned, varying
from runner.report.sheet import Column, Sheet
from runner.report.tables import key_columns
from runner.report.verdict import Judgement, Verdict, judge, methods_of
from runner.workload import BadInput

DEFAULT_THRESHOLD = 0.03

IDENTITY = ("workload", "precision", "case", "size", "impl", "params")
_FIGURES = ("old_s", "new_s", "ratio", "low", "high")
_HARMLESS = ("ok", "skipped")
_CONDITIONS = ("timer", "cache", "regime", "device_name", "emulated", "mode")
_COLD_METHODS = (
    "The cold cache was made by {} before, and by {} now. A written flush makes a call that reads "
    "much look up to 28% slower, so measure the old code again."
)


@dataclass
class Comparison:
    #: A row per pair: the identity, old_s, new_s, ratio (new over old), low, high and verdict.
    pairs: pd.DataFrame
    #: In the same order: the old row, the new row, and what was found.
    judged: list[tuple[Any, Any, Judgement]]
    keys: list[str]
    unmatched: list[str]
    warnings: list[str]
    threshold: float
    #: The rows that only a strict gate fails on, counted. Empty if there are none.
    doubts: str

    @property
    def methods(self) -> list[str]:
        """What the reader must know about how the ratios and intervals were found."""
        return methods_of(found for *_, found in self.judged)

    @property
    def regressed(self) -> bool:
        return bool(self.pairs["verdict"].isin(["slower", "broken"]).any())

    @property
    def geomean(self) -> float | None:
        ratios = self.pairs["ratio"].dropna()
        return geometric_mean(ratios) if len(ratios) else None


def swept_keys(frame: pd.DataFrame) -> list[str]:
    """Those that tell rows apart beyond their identity."""
    ignored = (*IDENTITY, "sizes", "sizes.shapes")
    return [key for key in frame.attrs.get("swept", []) if key not in ignored]


def compare(old: pd.DataFrame, new: pd.DataFrame, threshold: float) -> Comparison:
    """Where only one side swept a key, each of its rows is compared with the other side's one."""
    old_swept, new_swept = swept_keys(old), swept_keys(new)
    shared = [key for key in old_swept if key in new_swept]
    swept = list(dict.fromkeys([*old_swept, *new_swept]))
    keys = [*swept, *IDENTITY]
    old_rows, new_rows = _by_identity(old, shared, swept), _by_identity(new, shared, swept)
    matches = (product(rows, new_rows.get(identity, [])) for identity, rows in old_rows.items())
    judged = [(*rows, judge(*rows, threshold)) for rows in chain.from_iterable(matches)]
    pairs = []
    warnings: dict[str, None] = {}
    for before, after, found in judged:
        pair = _asked(before) | _asked(after) | {name: before[name] for name in IDENTITY}
        pair |= {name: getattr(found, name) for name in _FIGURES}
        pair |= {"verdict": str(found.verdict), "why": found.why}
        pair |= {"old_status": before["status"], "new_status": after["status"]}
        if before["status"] == after["status"] == "ok":
            for name in _CONDITIONS:
                if before[name] != after[name]:
                    warnings[f"{name} differs: {before[name]} before, {after[name]} now."] = None
            if before["cache"] == after["cache"] and before["cold_method"] != after["cold_method"]:
                warnings[_COLD_METHODS.format(before["cold_method"], after["cold_method"])] = None
        pairs.append(pair)
    unmatched = [
        f"Only in {side}: {' '.join(units.label(part) for part in identity[:-1] if part != '')}"
        for side, rows, others in (("OLD", old_rows, new_rows), ("NEW", new_rows, old_rows))
        for identity in rows
        if identity not in others
    ]
    measures = ["old_status", "new_status", *_FIGURES]
    frame = pd.DataFrame(pairs, columns=[*keys, *measures, "verdict", "why"])
    failing = ~frame["new_status"].isin(_HARMLESS) & frame["old_status"].isin(_HARMLESS)
    added = (rows for identity, rows in new_rows.items() if identity not in old_rows)
    doubts = {
        "missing": len(old_rows.keys() - new_rows.keys()),
        "newly failing": failing.sum() + sum(r["status"] not in _HARMLESS for r in chain(*added)),
        "unclear": frame["verdict"].eq(Verdict.UNCLEAR).sum(),
    }
    doubted = ", ".join(f"{count} {name}" for name, count in doubts.items() if count)
    return Comparison(frame, judged, keys, unmatched, list(warnings), threshold, doubted)


def _identifying(row: Any, name: str) -> Any:
    """An older workload's metric may be named `params`, and names no row."""
    return row[name] if name != "params" or str(row[name]).startswith("{") else ""


def _asked(row: Any) -> dict[str, Any]:
    return json.loads(row["swept"] or "{}")


def _by_identity(
    frame: pd.DataFrame, shared: list[str], swept: list[str]
) -> dict[tuple[Any, ...], list[Any]]:
    """Rows of one run that nothing tells apart are matched in order."""
    runs: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    rows = defaultdict(list)
    for row in frame.to_dict("records"):
        asked, names = _asked(row), [_identifying(row, name) for name in IDENTITY]
        earlier = runs[(*map(asked.get, swept), *names)]
        if earlier and earlier[0] != row["run"]:
            raise BadInput(
                f"The runs {earlier[0]} and {row['run']} both have the row {row['size']} "
                f"{row['impl']}. Give the directory of one of them."
            )
        rows[(*(asked.get(key, "") for key in shared), *names, len(earlier))].append(row)
        earlier.append(row["run"])
    return dict(rows)


def comparison_sheet(comparison: Comparison) -> Sheet:
    pairs = comparison.pairs
    rows = pairs.to_dict("records")

    def times(side: str) -> list[str]:
        ok = (row[f"{side}_status"] == "ok" for row in rows)
        return [
            units.seconds(row[f"{side}_s"]) if measured else row[f"{side}_status"]
            for row, measured in zip(rows, ok, strict=True)
        ]

    def ratios(form: str) -> list[str]:
        return [
            units.BLANK if units.is_blank(row["ratio"]) else form.format_map(row) for row in rows
        ]

    values = [
        Column("old", times("old")),
        Column("new", times("new")),
        Column("new/old", ratios("{ratio:.3f}")),
        Column("interval", ratios("{low:.3f} to {high:.3f}")),
        Column("verdict", list(pairs["verdict"]), numeric=False),
    ]
    counts = ", ".join(f"{count} {name}" for name, count in Counter(pairs["verdict"]).items())
    title = counts or "No rows match"
    if comparison.geomean:
        title += f" · geomean of new/old time {comparison.geomean:.3f}"
    method = " ".join([f"Threshold {comparison.threshold * 100:g}%.", *comparison.methods])
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    keys = dict.fromkeys(
        [*varying(pairs, comparison.keys[:-3]), "size", "impl", *["params"] * is_tuned(pairs)]
    )
    unclear = defaultdict(list)
    for row in (row for row in rows if row["why"]):
        unclear[row["why"]].append(units.row_name(row, list(keys)))
    reasons = [
        f"Unclear, {why}: {', '.join(names[:4])}{f', and {len(names) - 4} more' * (len(names) > 4)}"
        for why, names in unclear.items()
    ]
    notes = [method, *warnings, *reasons, *comparison.unmatched]
    return Sheet(title, key_columns(pairs, list(keys)), values, notes)
