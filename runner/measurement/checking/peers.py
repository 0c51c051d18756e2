"""Other answers that are right for one set of inputs. They show how far right answers scatter.

Each costs a run, so they are asked for only once a call is past its tolerance.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import torch

from runner.measurement.checking.oracle import Oracle
from runner.measurement.checking.tolerance import NUDGES
from runner.measurement.device.identity import synchronize
from runner.measurement.inputs import variants
from runner.measurement.inputs.caller import Caller
from runner.measurement.inputs.calls import Outcome
from runner.measurement.inputs.sets import InputSet
from runner.measurement.isolation import switches

log = logging.getLogger(__name__)

#: Another order of summing errs by a few times what one order does.
OVER_BASELINE = 4
_OVER_NUDGED = 2
_NUDGED_RUNS = 4

Answer = TypeVar("Answer")


class Peer(NamedTuple):
    answer: Outcome
    #: A right call may be this many times as far from the reference.
    factor: float
    is_baseline: bool = False


def peers_of(oracle: Oracle, baseline: Caller | None, inputs: InputSet) -> Iterator[Peer]:
    """The baseline; the reference on inputs that differ by rounding; and that without TF32."""
    device = oracle.sets.device

    def without_tf32() -> Outcome:
        with switches.restored():
            torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
            torch.backends.cudnn.rnn.fp32_precision = "ieee"  # type: ignore[attr-defined]
            return oracle.run(inputs)

    if baseline and (answer := attempt(lambda: baseline.run(baseline.bind(inputs)), device)):
        yield Peer(answer, OVER_BASELINE, is_baseline=True)
    for draw in range(_NUDGED_RUNS):
        near = variants.nudged(inputs, NUDGES, draw)
        if near and (answer := attempt(partial(oracle.run, near), device)):
            yield Peer(answer, _OVER_NUDGED)
    # torch's convolutions use TF32 by default, so a precise call differs from such a reference.
    if device.type == "cuda" and (answer := attempt(without_tf32, device)):
        yield Peer(answer, OVER_BASELINE)


def attempt(answer: Callable[[], Answer], device: torch.device) -> Answer | None:
    """For a run on inputs that the workload didn't draw, which may rightly be refused."""
    try:
        return answer()
    except Exception as error:
        synchronize(device)
        log.info("A run on other values than the case's own failed, and is left out: %r", error)
        return None
