"""The Python API, for scripts and notebooks. Each imports only what it needs."""

from __future__ import annotations

import json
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

    from runner.measurement.measure import Measurement


def run(overrides: Sequence[str] | str = ()) -> pd.DataFrame:
    """Run as `python -m runner OVERRIDE...` does, and return the rows of summary.csv.

    A sweep needs no `-m`. The run directory is `frame.attrs["path"]`. Raises BadInput.
    """
    from runner.config.overrides import NeedsMultirun
    from runner.runs.engine import start
    from runner.runs.request import Request
    from runner.runs.words import COMMANDS, Parser
    from runner.terminal import Terminal

    words = shlex.split(overrides) if isinstance(overrides, str) else list(map(str, overrides))
    parser = Parser()
    parser.add_request()
    known, others = parser.parse_known_intermixed_args(words)
    for word in [*others, *(word for word in words[:1] if word in COMMANDS)]:
        raise BadInput(f"runner.run takes overrides, not '{word}'. Use the command line for that.")
    try:
        directory = start(request := Request.of(known), Terminal())
    except NeedsMultirun:
        directory = start(replace(request, multirun=True), Terminal())
    return _rows_of(directory)


def bench(
    implementations: Mapping[str, Callable[..., Any]],
    *,
    inputs: Callable[[], Any],
    reference: Callable[..., Any] | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """Check and time functions side by side in this process, and save a run.

    The first is the baseline. `inputs()` returns a new tuple each time. `keys` are other fields of
    `Case`, or the job's `timer`, `cache`, `iterations`, `mode`, `seed`, `label` and `out`.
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

    if not threshold > 0:
        raise BadInput(f"threshold is {threshold}. Give a percentage above 0, such as 5.")
    before, after = (
        load(s) if isinstance(s, str | os.PathLike) else _restored(s) for s in (old, new)
    )
    found = compare(before, after, threshold / 100)
    found.pairs.attrs = {"unmatched": found.unmatched, "warnings": found.warnings}
    return found.pairs


def _restored(frame: pd.DataFrame) -> pd.DataFrame:
    """A trip through CSV turns blank text into NaN and a size into a number, and drops `attrs`."""
    from runner.report.compare import IDENTITY
    from runner.report.units import is_blank

    def text(value: Any) -> str:
        is_whole = isinstance(value, float) and value.is_integer()
        return "" if is_blank(value) else str(int(value) if is_whole else value)

    texts = [*IDENTITY, "run", "swept", "status", "flags", "device", "device_name"]
    texts += ["timer", "cache", "cold_method", "regime", "mode"]
    needed = (*texts, "median_s", "min_s", "ci_low_s", "ci_high_s", "launches", "emulated")
    if missing := [name for name in needed if name not in frame.columns]:
        raise BadInput(
            f"The frame lacks the columns {', '.join(missing)}. "
            "Keep every column of runner.load(RUN), or give the run's directory."
        )
    frame = frame.assign(**{name: [text(value) for value in frame[name]] for name in texts})
    swept = dict.fromkeys(key for cell in frame["swept"] for key in json.loads(cell or "{}"))
    frame.attrs = {"swept": list(swept), **frame.attrs}
    return frame


def _rows_of(directory: Path) -> pd.DataFrame:
    frame = load(directory)
    frame.attrs["path"] = str(directory)
    return frame


def load(*paths: str | os.PathLike[str]) -> pd.DataFrame:
    """The rows of every run at or below `paths`. What is damaged is named in a warning."""
    from runner.report.frame import load_frame

    problems: list[str] = []
    frame = load_frame(map(Path, paths or ["outputs"]), problems.append)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return frame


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

    The device is that of the inputs' tensors, or else the current GPU if torch is using one.
    `seconds` replaces the policy's time budget.
    """
    from runner.execute.inline import measure_inline
    from runner.terminal import say

    return measure_inline(fn, inputs, timer, cache, iterations, seconds, device, say)
