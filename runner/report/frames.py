"""Results as pandas has them, and back."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from runner.jitter import DEJITTERED
from runner.report import units
from runner.report.compare import FINDINGS, IDENTITY, Comparison
from runner.report.result import Result, swept_keys
from runner.report.sheet import Sheet, plain_text
from runner.report.times import Estimate, Times
from runner.store.columns import NAMES
from runner.store.read import StoredJob
from runner.store.records import Plan, Row
from runner.workload import BadInput

_FLOATS = ("rate", "rate_p95", "speedup", "speedup_low", "speedup_high", "error", "flops", "bytes")
_ROW_TEXTS = (
    *(*IDENTITY, "status", "device", "device_name"),
    *("timer", "cache", "cold_method", "regime", "mode"),
)
_NEEDED = (
    *(*_ROW_TEXTS, "run", "swept"),
    *("median_s", "min_s", "ci_low_s", "ci_high_s", "launches", "emulated"),
)


def frame_of(results: Sequence[Result]) -> pd.DataFrame:
    others = (name for result in results for name in result.columns)
    names = list(dict.fromkeys([*NAMES, *swept_keys(results), *others]))
    frame = pd.DataFrame([result.columns for result in results], columns=names)
    return frame.astype({name: float for name in NAMES if name in _FLOATS or name.endswith("_s")})


def frame_of_pairs(comparison: Comparison[Result]) -> pd.DataFrame:
    names = [*comparison.swept, *IDENTITY, *FINDINGS]
    return pd.DataFrame([pair.columns for pair in comparison.pairs], columns=names)


class ShownAsTable(pd.DataFrame):
    """Prints as the run's table. Whatever is taken from it is a plain DataFrame."""

    _metadata = ["sheets"]  # noqa: RUF012 (The name and the type are pandas's.)
    sheets: Sequence[Sheet] = ()

    def __repr__(self) -> str:
        return "\n\n".join(map(plain_text, self.sheets)) or super().__repr__()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def results_in(frame: pd.DataFrame) -> list[Result]:
    """As much of them as a comparison needs."""
    if missing := [name for name in _NEEDED if name not in frame.columns]:
        raise BadInput(
            f"The frame lacks the columns {', '.join(missing)}. "
            "Keep every column of runner.load(RUN), or give the run's directory."
        )
    return [
        _result({str(name): value for name, value in record.items() if not units.is_blank(value)})
        for record in frame.to_dict("records")
    ]


def _result(cells: dict[str, Any]) -> Result:
    def text(name: str) -> str:
        """A trip through CSV turns a size into a number."""
        value = cells.get(name, "")
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    row = msgspec.convert({name: text(name) for name in _ROW_TEXTS}, Row)
    row.emulated, row.kernels = bool(cells.get("emulated")), {"": int(cells.get("launches", 0))}
    plan = Plan(swept=json.loads(text("swept") or "{}"), asked=text("asked"))
    times = _times(cells) if "median_s" in cells else None
    job = StoredJob(Path(text("run"), text("job")), plan, [row])
    return Result(job, text("run"), row, int(cells.get("repeats", 1)), times, text("code_hash"))


def _times(cells: dict[str, Any]) -> Times:
    def by_process(name: str, column: str) -> tuple[float, ...]:
        if f"process_{name}" in cells:
            return tuple(json.loads(cells[f"process_{name}"]))
        return (cells[column],) if column in cells else ()

    def estimate(name: str, middle: str, low: str, high: str) -> Estimate:
        return Estimate(cells[middle], cells[low], cells[high], by_process(name, middle))

    return Times(
        samples=int(cells.get("samples", 0)),
        time=estimate("medians", "median_s", "ci_low_s", "ci_high_s"),
        minima=by_process("minima", "min_s"),
        own=by_process("own", "own_s"),
        dejittered=estimate("dejittered", *DEJITTERED) if cells.keys() >= {*DEJITTERED} else None,
        **{name: cells.get(name, 0.0) for name in ("mean_s", "max_s", "p90_s", "p95_s", "p99_s")},
    )
