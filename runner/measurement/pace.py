"""How fast the CPU was while a trial was sampled, and how the trial's time followed that."""

from __future__ import annotations

import math
import platform
import resource
from collections.abc import Callable, Sequence
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np

from runner.store.records import Pace

#: Rulers from other versions do other work. They don't use torch, which may be what is compared.
_RULERS = f"numpy {np.__version__}, Python {platform.python_version()}"
#: Small enough for the first-level cache, and for NumPy to use one thread.
_MATRIX = np.ones((48, 48), dtype=np.float32)
_PRODUCT = _MATRIX.copy()
#: A reading this far from its median was interrupted.
_OUTLIER = math.log(1.6)
#: Readings are averaged in groups, as a ruler's own noise would hide how a call follows it.
_GROUP = 4
#: Neighbours on a core never halve its speed. Calls that vary more are waiting for something.
_WIDEST = 2
_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)


class Usage(NamedTuple):
    """What this thread has used, as the operating system counts it."""

    cpu_s: float
    waits: int
    page_faults: int

    @classmethod
    def now(cls) -> Usage:
        counts = resource.getrusage(_THREAD)
        return cls(thread_time(), counts.ru_nvcsw, counts.ru_minflt)

    def own_s(self, earlier: Usage, wall_s: float) -> float:
        """`wall_s` less other programs' turns on the core. Waits that the call chose count."""
        cpu_s = self.cpu_s - earlier.cpu_s
        return cpu_s if self.waits == earlier.waits and 0 < cpu_s < wall_s else wall_s


def read_rulers() -> tuple[float, float, float]:
    """The times of fixed work: arithmetic that must fetch its code, the same again, and Python."""
    cold_s, warm_s, _, python_s = map(_time_s, (_multiply, _multiply, _count, _count))
    return cold_s, warm_s, python_s


def _time_s(work: Callable[[], None]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def _multiply() -> None:
    for _ in range(8):
        np.dot(_MATRIX, _MATRIX, out=_PRODUCT)


def _count() -> None:
    total = 0
    for number in range(600):
        total += number & 3


def pace_of(readings: Sequence[Sequence[float]]) -> Pace | None:
    """Each reading is a call's own time, and then the rulers'. None if they tell too little."""
    if not readings:
        return None
    logs = np.log(readings)
    middle = np.median(logs, axis=0)
    kept = logs[(abs(logs - middle) < _OUTLIER).all(axis=1)]
    groups = len(kept) // _GROUP
    if groups < 2 or middle[0] - logs[:, 0].min() > math.log(_WIDEST):
        return None
    grouped = kept[: groups * _GROUP].reshape(groups, _GROUP, -1).mean(axis=1)
    scatter = np.cov(grouped.T) * (groups - 1)
    return Pace(_RULERS, kept.mean(axis=0).round(5).tolist(), scatter.round(6).tolist())
