"""Makes and runs one implementation's calls on one case."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import torch

from runner.measurement.device import memory
from runner.measurement.device.identity import synchronize
from runner.measurement.inputs.calls import BareCall, Bind, Binder, BoundCall, Effects, Outcome
from runner.measurement.inputs.guarded import Guarded
from runner.measurement.inputs.sets import InputSet, InputSets
from runner.measurement.isolation.scope import Isolation

#: A call that takes longer is not run more often than it must be.
SLOW_CALL_S = 1.0
_ROWS_AT_ONCE = 16


class Observation(NamedTuple):
    """The host's view of one synchronized run."""

    #: Until the call returned.
    host_s: float
    #: Until the whole device was idle.
    wall_s: float
    #: How long the host waited for the device after the current stream was done.
    stray_s: float


def observe(call: BareCall, device: torch.device) -> tuple[Any, Observation]:
    """Run once, and return the output too. The caller has entered the call's scope."""
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    call.reset()
    synchronize(device)
    start = perf_counter()
    output = call.run()
    returned = perf_counter()
    if stream is not None:
        stream.synchronize()
    stream_done = perf_counter()
    synchronize(device)
    end = perf_counter()
    return output, Observation(returned - start, end - start, end - stream_done)


class Caller:
    def __init__(
        self, bind: Bind, scope: Isolation, sets: InputSets, effects: Effects, is_function: bool
    ) -> None:
        """A function has no set-up of its own: all that it does is in its call."""
        self.scope, self.sets, self.device, self.is_function = scope, sets, sets.device, is_function
        self._binder = Binder(bind, effects, sets.device)
        self._first: BoundCall | None = None
        self._is_large = _ROWS_AT_ONCE * sets.first.varying.nbytes > memory.spare(sets.device)

    def bind(self, inputs: InputSet, copy: Guarded | None = None) -> BoundCall:
        copy = copy or inputs.varying.copy()
        with self.scope(), self.sets.seeded(inputs.seed):
            return self._binder(inputs, copy)

    def first_call(self) -> BoundCall:
        """The call on the job's own seed. It is the same one until `release`."""
        self._first = self._first or self.bind(self.sets.first)
        return self._first

    def release(self) -> None:
        """A call without tensors stays, and so does a protocol's, which may count its own runs."""
        is_counting = self.sets.fixed and self._first and self._first.call.samples is not None
        if self.sets.has_tensors and not is_counting:
            self._first = None

    def rest(self) -> None:
        """Between steps. A call that takes much memory makes way for the other rows'."""
        if self._is_large:
            self.release()

    def close(self) -> None:
        """Leave its module as it was found, and free its memory whoever still refers to this."""
        self._binder.close()
        self._first = None

    def run(self, call: BoundCall, how: Callable[[], Any] | None = None) -> Outcome:
        """One untimed run."""
        with self.running() as outcomes:
            outcomes.append(call.keep((how or call.once)()))
        return outcomes[0]

    @contextmanager
    def running(self) -> Iterator[list[Outcome]]:
        """Its scope. Memory taken here counts as kept, but for the outcomes put in the list."""
        before, outcomes = memory.reserved(self.device), list[Outcome]()
        with self.scope():
            yield outcomes
        taken = memory.reserved(self.device) - before
        self.scope.kept_bytes += taken - sum(outcome.nbytes for outcome in outcomes)
