"""The Python API, for scripts and notebooks. Each imports only what it needs."""

from __future__ import annotations

import os
import shlex
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.workload import BadInput

if TYPE_CHECKING:
    import pandas as pd

    from runner.measurement.timing.measurement import Measurement
    from runner.report.result import Result


def run(overrides: Sequence[str] | str = ()) -> pd.DataFrame:
    """Run as `python -m runner OVERRIDE...` does, and return the rows of summary.csv.

    A sweep needs no `-m`. The run directory is `frame.attrs["path"]`. Raises BadInput.
    """
    from runner.config.overrides import NeedsMultirun
    from runner.runs.engine import start
    from runner.runs.parser import COMMANDS, Parser
    from runner.runs.request import Request
    from runner.terminal import Terminal

    words = shlex.split(overrides) if isinstance(overrides, str) else list(map(str, overrides))
    parser = Parser()
    parser.add_request()
    known, others = parser.parse_known_intermixed_args(words)
    if strangers := [*others, *(word for word in words[:1] if word in COMMANDS)]:
        raise BadInput(
            f"runner.run takes overrides, not '{strangers[0]}'. Use the command line for that."
        )
    try:
        directory = start(request := Request.of(known), Terminal())
    except NeedsMultirun:
        directory = start(replace(request, multirun=True), Terminal())
    return _rows_of(directory)


def bench(
    implementations: Mapping[str, Callable[..., Any]],
    *,
    inputs: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """Check and time functions side by side in this process, and save a run.

    The first is the baseline. `inputs()` returns a new tuple each time. `keys` are other fields of
    `Case`, or the job's `precision`, `timer`, `cache`, `iterations`, `mode`, `seed`, `label` and
    `out`. The precision is that of the first input unless you give one.

    With `sizes=[...]`, `inputs` gets each size's lengths, and so do `flops` and `bytes` if they are
    functions. `params={"NAME": {"KEY": [...]}}` gives NAME a row for each combination.
    What it returns prints as the run's table.
    """
    from runner.runs import bench
    from runner.terminal import Terminal

    return _rows_of(
        bench.bench(implementations, inputs, {"reference": reference, **keys}, Terminal())
    )


def compare(
    old: str | os.PathLike[str] | pd.DataFrame,
    new: str | os.PathLike[str] | pd.DataFrame,
    *,
    threshold: float = 3,
) -> pd.DataFrame:
    """A verdict for each row that both runs have. `threshold` is in percent.

    `attrs["unmatched"]` names the other rows, and `attrs["warnings"]` what differs in method.
    """
    from runner.report.compare import compare
    from runner.report.frames import frame_of_pairs, results_in

    if not threshold > 0:
        raise BadInput(f"threshold is {threshold}. Give a percentage above 0, such as 5.")
    before, after = (
        _load([side]) if isinstance(side, str | os.PathLike) else results_in(side)
        for side in (old, new)
    )
    found = compare(before, after, threshold / 100)
    pairs = frame_of_pairs(found)
    pairs.attrs = {"unmatched": found.unmatched, "warnings": found.warnings}
    return pairs


def _rows_of(directory: Path) -> pd.DataFrame:
    from runner.report.extra_sheets import totals_sheets
    from runner.report.frames import ShownAsTable, frame_of
    from runner.report.tables import result_sheets

    results = _load([directory])
    frame = ShownAsTable(frame_of(results))
    frame.sheets = [*result_sheets(results), *totals_sheets(results)]
    frame.attrs["path"] = str(directory)
    return frame


def _load(paths: Sequence[str | os.PathLike[str]]) -> list[Result]:
    from runner.report.results import load_results

    problems: list[str] = []
    results = load_results(map(Path, paths), problems.append)
    for problem in problems:
        warnings.warn(problem, stacklevel=3)
    return results


def load(*paths: str | os.PathLike[str]) -> pd.DataFrame:
    """The rows of every run at or below `paths`. What is damaged is named in a warning."""
    from runner.report.frames import frame_of

    return frame_of(_load(paths or ["outputs"]))


def measure(
    fn: Callable[..., Any],
    *inputs: Any,
    timer: str = "auto",
    cache: str = "cold",
    iterations: str = "adaptive",
    device: str | None = None,
    seconds: float | None = None,
) -> Measurement:
    """Time `fn(*inputs)` in this process. Nothing is checked or saved.

    The result has `median_s`, `ci_low_s`, `ci_high_s`, `samples`, `timer`, `cache`, `flags`,
    `kernels` and `metrics`. Every call gets the same inputs.

    The device is that of the inputs' tensors, or else the current GPU if torch is using one.
    `seconds` replaces the policy's time budget.
    """
    from runner.execute.worker.inline import measure_inline
    from runner.terminal import say

    return measure_inline(fn, inputs, timer, cache, iterations, seconds, device, say)


def best_params(
    run: str | os.PathLike[str], impl: str | None = None
) -> dict[tuple[int, ...], dict[str, Any]]:
    """By shape, the params of the fastest `ok` row of a run that tuned an implementation.

    `impl` names it, if the run tuned several.
    """
    from runner.report.selection import best_params

    return best_params(_load([run]), impl)


def load_code(reference: str) -> Callable[..., Callable[..., Any]]:
    """For a workload that takes code under keys of its own, in any form that `impls` takes.

    Returns what makes the function from its params. That is when a `.cu` or `.cpp` file is built.
    """
    from runner.execute.worker.loading import load_code

    return load_code(reference)
