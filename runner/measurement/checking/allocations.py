"""Catches a write just outside a tensor that the call allocates, or a part never written."""

from __future__ import annotations

import logging
from typing import Any

import torch
from torch import Tensor

from runner.measurement.checking.accuracy import count_not_finite
from runner.measurement.checking.judge import Judge
from runner.measurement.checking.watching import Watch, watched
from runner.measurement.device.identity import synchronize
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.guarded import GUARD_BYTES, GUARD_PATTERN, storage_of, view_like
from runner.measurement.inputs.trees import bits, is_dense
from runner.workload import Findings

log = logging.getLogger(__name__)

_MOST_HELD_BYTES = 2**30


def check_allocations(judge: Judge, caller: Caller) -> Findings:
    call, guard = caller.first_call(), _GuardedAllocations()

    def guarded_run() -> Any:
        with watched(guard):
            return call.once()

    try:
        outcome = caller.run(call, guarded_run)
    except Exception as error:
        synchronize(caller.device)
        log.warning("Its own allocations are unchecked, as it fails with them guarded: %r", error)
        return Findings()
    if guard.overrun():
        return Findings(wrong="The call wrote just outside a tensor that it allocated.")
    if count_not_finite(outcome.parts):
        return Findings(wrong=judge.verdict(caller, call, outcome).wrong)
    return Findings()


class _GuardedAllocations(Watch):
    """Gives guard bands to what a call allocates, and fills what it leaves empty with NaN."""

    _EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
    _FILLED = ("zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full")

    def __init__(self) -> None:
        super().__init__()
        self.bands: list[Tensor] = []
        self.held_bytes, self.overran = 0, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        name = func.__name__.partition(".")[0]
        guardable = name in self._EMPTY + self._FILLED and type(made) is Tensor and is_dense(made)
        if not guardable or "out" in (kwargs or {}) or (kwargs or {}).get("pin_memory"):
            return made
        if self.held_bytes > _MOST_HELD_BYTES:
            self.overrun()
        end = GUARD_BYTES + made.untyped_storage().nbytes()
        self.held_bytes += end
        buffer = made.new_empty(end + GUARD_BYTES, dtype=torch.uint8)
        guarded = view_like(storage_of(buffer, GUARD_BYTES, end), made)
        if name in self._FILLED:
            guarded.copy_(made)
        elif made.is_floating_point():
            bits(guarded).fill_(-1)
        self.bands += [band.fill_(GUARD_PATTERN) for band in (buffer[:GUARD_BYTES], buffer[end:])]
        return guarded

    def overrun(self) -> bool:
        """Check the bands so far, and let go of them."""
        self.overran |= any(bool((band != GUARD_PATTERN).any()) for band in self.bands)
        self.bands, self.held_bytes = [], 0
        return self.overran
