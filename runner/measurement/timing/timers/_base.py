"""What all timers share. Each takes burst samples, with rests between, and sustained ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from time import perf_counter

import torch

from runner.measurement.device.identity import is_nvidia, synchronize
from runner.measurement.device.spin import GATE, LONGEST_REST_S, spin
from runner.measurement.timing.cache import Evictor, touch
from runner.measurement.timing.subject import Reading, Subject, Turn, faults_of
from runner.workload import Skip

LONGEST_GATE_S = 0.05
LOOP_S = 1e-3


class TimerUnavailable(Skip):
    """This timer can't time this call here."""


class Timer:
    """Times one subject. Making one finds out how to, or raises TimerUnavailable."""

    needs_gpu = True
    #: Whether samples leave out the host's share of a call.
    hides_host = True

    def __init__(self, subject: Subject, evictor: Evictor | None) -> None:
        """Without an evictor, the cache is warm."""
        if self.needs_gpu and not is_nvidia(subject.device):
            raise TimerUnavailable(f"timer={self.name} needs an NVIDIA GPU. Use timer=wall.")
        self.subject, self.device, self.evictor = subject, subject.device, evictor
        self.resolution_s = tick_s(self.device) if self.needs_gpu else 32e-9
        self.flags: list[str] = []
        #: What one sample is expected to cost.
        self.guess_s = subject.typical.wall_s

    @property
    def name(self) -> str:
        return type(self).__name__.removesuffix("Timer").lower()

    @property
    def gate_s(self) -> float:
        """How long the GPU idles before a call.

        Long enough for the host to enqueue all of the call, which hides launch gaps, and about as
        long as the call, which keeps a burst off the power cap. The gate opens by itself, so a
        call that synchronizes can't deadlock behind it.
        """
        typical = self.subject.typical
        enqueue_s = min(3 * typical.host_s + 150e-6, LONGEST_GATE_S)
        return max(enqueue_s, min(typical.wall_s, LONGEST_REST_S))

    def loop_length(self) -> int:
        """How many calls one burst sample should average, if they can run in a loop."""
        return 1

    def sample(self, turn: Turn) -> Reading:
        """Run a turn of a burst, and finish it right after. Its scope is entered."""
        raise NotImplementedError

    def sustain(self, turns: Sequence[Turn]) -> list[float]:
        """The time per call of each turn, with no rest between. Their scope is entered."""
        raise NotImplementedError

    @classmethod
    def burst(cls, timers: Mapping[Subject, Timer], turns: Sequence[Turn]) -> list[Reading]:
        """The turns of several subjects, whose timers are all of this class."""
        readings = []
        for turn in turns:
            timer = timers[turn.subject]
            with faults_of(turn.subject), turn.subject.scope() as outcomes:
                timer.reset(turn)
                if turn.call.resets:
                    synchronize(timer.device)  # Or the sample's cost would include it.
                start = perf_counter()
                if timer.evictor:
                    timer.evictor.unpin()
                readings.append(timer.sample(turn)._replace(cost_s=perf_counter() - start))
                outcomes += filter(None, [turn.outcome])
        return readings

    def reset(self, turn: Turn) -> None:
        turn.call.reset()

    def set_cache(self, turn: Turn, lead_ins: int = 0) -> None:
        if self.evictor:
            self.evictor.evict(self.subject.written_share)
            return
        if lead_ins and turn.lead_in:
            for _ in range(lead_ins):
                turn.lead_in.once()
            self.reset(turn)
        touch(turn.call.buffers)


@cache
def tick_s(device: torch.device) -> float:
    """The smallest difference that the GPU's clock can show: 32 ns on an H100, more on others."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(48)]
    spin(GATE, 1e-3, device)
    for index, event in enumerate(events):
        event.record()
        spin(GATE, 37e-9 * index, device)
    synchronize(device)
    return finest_step_s([a.elapsed_time(b) / 1e3 for a, b in pairwise(events)])


def finest_step_s(readings: Sequence[float]) -> float:
    distinct = sorted({0, *(round(reading * 1e9) for reading in readings)})
    return min((b - a for a, b in pairwise(distinct) if b - a > 2), default=1000) / 1e9
