"""Results as Bencher and github-action-benchmark read them."""

from __future__ import annotations

import json
from collections.abc import Sequence

from runner.report import units
from runner.report.compare import IDENTITY, further_keys
from runner.report.history import METHOD
from runner.report.result import Result
from runner.workload import BadInput

#: Bencher's limit, in bytes.
_LONGEST_NAME = 1024


def for_bencher(results: Sequence[Result]) -> str:
    """Its measure `latency` is in nanoseconds."""
    benchmarks = {}
    for name, result in _by_name(results).items():
        figures = {"value": result.median_s}
        if result.has_interval:
            low, high = _interval(result)
            figures |= {"lower_value": low, "upper_value": high}
        benchmarks[name] = {"latency": {key: 1e9 * each for key, each in figures.items()}}
    return json.dumps(benchmarks, indent=1) + "\n"


def for_github(results: Sequence[Result]) -> str:
    """For its tool `customSmallerIsBetter`, which compares values whatever their units."""
    benchmarks = []
    for name, result in _by_name(results).items():
        entry = {"name": name, "unit": "us", "value": 1e6 * result.median_s}
        extra = [result.row.device_name, *result.notes.values()]
        if result.has_interval:
            low, high = _interval(result)
            reach = max(high - result.median_s, result.median_s - low)
            entry["range"] = f"± {1e6 * reach:.3g}"
            extra.insert(0, f"95% interval: {1e6 * low:.6g} to {1e6 * high:.6g} us")
        benchmarks.append(entry | {"extra": "\n".join(map(units.printable, filter(None, extra)))})
    return json.dumps(benchmarks, indent=1) + "\n"


FORMATS = {"bencher": for_bencher, "github-benchmark": for_github}


def _interval(result: Result) -> tuple[float, float]:
    return result.columns["ci_low_s"], result.columns["ci_high_s"]


def _by_name(results: Sequence[Result]) -> dict[str, Result]:
    """A name depends on its own row alone, so its series goes on when other rows come and go."""
    named: dict[str, Result] = {}
    for result in results:
        swept = (key for key in further_keys([result]) if key not in (*METHOD, "mode"))
        keys = [f"{key}={units.label(result.columns[key])}" for key in sorted(swept)]
        method = units.row_name(result.columns, ["mode", *METHOD])
        name = " ".join([units.row_name(result.columns, IDENTITY), *keys, f"({method})"])
        if len(name.encode()) > _LONGEST_NAME:
            raise BadInput(
                f"The name of the row {name[:60]}… is over 1,024 bytes. Shorten its keys."
            )
        if named.setdefault(name, result) is not result:
            raise BadInput(f"Two rows are named {name}. Give one run, or choose with --where.")
    return named
