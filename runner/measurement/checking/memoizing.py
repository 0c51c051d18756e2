"""Finds a call that does less on inputs that it has seen. That never decides a status."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from runner.measurement.device import evidence
from runner.measurement.inputs.caller import Caller, observe
from runner.measurement.inputs.calls import BoundCall
from runner.measurement.inputs.sets import InputSet

#: Calls that take longer are probed only if their timed calls got some inputs twice.
_QUICK_S = 0.1
#: A busy machine slows any one run, but not the first run on each of this many sets alone.
_SETS = 5
_SLACK_S = 100e-6


class _Work(NamedTuple):
    launches: int
    #: The GPU's time in kernels.
    busy_s: float
    #: The host's time outside torch's operators, where a cache in NumPy or C++ would work.
    unseen_s: float


def remembers(caller: Caller, draw: Callable[[], InputSet], call_s: float, repeated: bool) -> bool:
    """`repeated` says whether any of its timed calls got inputs that it had seen."""
    if call_s > _QUICK_S and not repeated:
        return False
    runs_between = min(int(0.01 / call_s), 12)

    def first_and_later(measure: Callable[[BoundCall], _Work]) -> tuple[_Work, _Work]:
        call, seasoned = caller.bind(draw()), caller.first_call()
        with caller.scope():
            if call_s < _QUICK_S:
                seasoned.once()  # Wakes the threads and loads the code, as a loop has them.
            first = measure(call)
            for _ in range(runs_between):
                call.once()
            return first, measure(call)

    def by_clock(call: BoundCall) -> _Work:
        return _Work(0, 0.0, observe(call, caller.device)[1].wall_s)

    def by_profile(call: BoundCall) -> _Work:
        found = evidence.of_one_call(call, caller.device)
        in_operators_s = 0.0 if caller.device.type == "cuda" else sum(found.times_s.values())
        return _Work(
            sum((found.kernels or {}).values()), found.busy_s, found.host_s - in_operators_s
        )

    def does_more(first: _Work, later: _Work) -> bool:
        return (
            first.launches > later.launches
            or first.busy_s > 2 * later.busy_s + 3e-6
            or first.unseen_s > 3 * later.unseen_s + _SLACK_S
        )

    if not repeated:  # Then only a cache that rows share could gain, and the clock is cheaper.
        first, later = first_and_later(by_clock)
        if first.unseen_s < 1.5 * later.unseen_s:
            return False
    return all(does_more(*first_and_later(by_profile)) for _ in range(_SETS))
