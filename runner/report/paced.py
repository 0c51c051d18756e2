"""The times that two runs' processes would have had on a CPU of one speed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from runner.store.records import Pace

#: Keeps the fit solvable where a ruler never moved.
_RIDGE = 1e-5
#: A call may suffer from its neighbours somewhat more than any ruler does.
_MOST_SENSITIVE = 1.25


class Paced(NamedTuple):
    #: The logarithm of each process's time.
    old: list[float]
    new: list[float]
    #: How much slower and faster the host may have made the new run, beyond what was taken out.
    slowed: float
    sped_up: float


def at_one_pace(before: Any, after: Any) -> Paced | None:
    """Both are rows of a summary. None unless they have the same rulers on the same kind of CPU."""
    old, new = _paces(before), _paces(after)
    if not (old and new) or before["device_name"] != after["device_name"]:
        return None
    if len({pace.rulers for pace in old + new}) > 1:
        return None
    shares = _shares(old + new)
    logs = np.array([pace.means for pace in old + new])
    rulers = logs[:, 1:] - logs[:, 1:].mean(axis=0)
    times = (logs[:, 0] - rulers @ shares).tolist()
    # A call may follow the rulers more than its samples showed, as when the host was steady.
    moved = rulers[len(old) :].mean(axis=0) - rulers[: len(old)].mean(axis=0)
    unseen = _MOST_SENSITIVE * max(1 - shares.sum(), 0) * moved
    return Paced(times[: len(old)], times[len(old) :], max(*unseen, 0), -min(*unseen, 0))


def _paces(row: Any) -> list[Pace]:
    """Empty unless most of the row's processes have one."""
    try:
        every = msgspec.json.decode(row.get("process_paces"), type=list[Pace | None])
    except (TypeError, msgspec.DecodeError):
        return []
    known = [pace for pace in every if pace]
    return known if len(known) > max(len(every) / 2, 1) else []


def _shares(paces: Sequence[Pace]) -> np.ndarray:
    """By how many percent the call slows when each ruler slows by one.

    This is fitted within processes, so a difference between the two runs has no part in it.
    """
    from scipy.optimize import nnls

    scatter = np.sum([pace.scatter for pace in paces], axis=0)
    values, vectors = np.linalg.eigh(scatter[1:, 1:])
    lengths = np.sqrt(values.clip(0) + _RIDGE)
    return nnls(lengths[:, None] * vectors.T, vectors.T @ scatter[1:, 0] / lengths)[0]
