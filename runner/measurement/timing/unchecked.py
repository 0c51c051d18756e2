"""Times functions on whatever they close over, with no check of their outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

import torch

from runner.flags import Flag
from runner.measurement.device.memory import is_out_of_memory
from runner.measurement.inputs.caller import observe
from runner.measurement.inputs.calls import BareCall
from runner.measurement.inputs.trees import total_bytes
from runner.measurement.timing.cache import evictor_for
from runner.measurement.timing.choice import choose_timer
from runner.measurement.timing.measurement import Measurement, measurement_of
from runner.measurement.timing.sampling import Feed, sample_in_turns
from runner.measurement.timing.subject import Method, Subject
from runner.measurement.timing.warmup import warmed_up
from runner.policies import Fixed

#: Reading the CPU's clock twice costs about 1% of this.
_SHORTEST_SINGLE_CALL_S = 20e-6


def measure_functions(
    functions: Sequence[Callable[[], Any]],
    device: torch.device,
    method: Method,
    read_bytes: int = 0,
) -> list[Measurement]:
    """`read_bytes` is the size of their inputs, where that is known."""
    first_calls_s: list[float] = []
    timers, evictor = [], evictor_for(method, device)
    for call in map(BareCall, functions):
        output, first = observe(call, device)
        written = total_bytes(output)
        del output
        subject = Subject(
            device=device,
            method=method,
            rehearsal=lambda call=call: call,  # type: ignore[misc]
            typical=first,
            written_share=written / (written + read_bytes) if read_bytes else 0.0,
        )
        subject, first_calls_s = warmed_up(subject), [*first_calls_s, first.wall_s]
        call_s = subject.typical.wall_s
        if evictor and device.type == "cpu" and call_s < _SHORTEST_SINGLE_CALL_S:
            timers.append(
                choose_timer(replace(subject, method=replace(method, cache="warm")), None)
            )
            cause = f"a {call_s * 1e6:.1f} µs call is timed in loops, with no eviction"
            timers[-1].flags.append(Flag.WARM.because(cause))
        else:
            timers.append(choose_timer(subject, evictor))
    taken = sample_in_turns(timers, Feed(), _raise)
    pairs = zip(timers, first_calls_s, strict=True)
    return [measurement_of(taken[timer.subject], first_call_s) for timer, first_call_s in pairs]


def _raise(subject: Subject, error: BaseException) -> NoReturn:
    raise error from None


@cache
def copy_bandwidth(device: torch.device) -> float | None:
    """Bytes read plus written per second by a plain copy far larger than the cache."""
    count = 2**28 if device.type == "cuda" else 2**25
    try:
        source = torch.empty(count, dtype=torch.int32, device=device).random_()
        target = torch.empty_like(source)
    except RuntimeError as error:
        if is_out_of_memory(error):
            return None
        raise
    method = Method("auto", "warm", Fixed(count=15, warmup=3))
    (measured,) = measure_functions([lambda: target.copy_(source)], device, method)
    return 2 * source.nbytes / measured.median_s
