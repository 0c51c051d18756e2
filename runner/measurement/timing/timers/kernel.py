"""CUPTI's record, from the first start to the last end of a call's work on every stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch

from runner.flags import Flag
from runner.jitter import jitter_s
from runner.measurement.device import cupti
from runner.measurement.device.identity import synchronize
from runner.measurement.device.spin import GATE, LONGEST_REST_S, MARK, spin
from runner.measurement.timing.cache import Evictor
from runner.measurement.timing.subject import Fault, Reading, Subject, Turn
from runner.measurement.timing.timers._base import LONGEST_GATE_S, Timer, TimerUnavailable

Result = TypeVar("Result")


class KernelTimer(Timer):
    def __init__(self, subject: Subject, evictor: Evictor | None) -> None:
        super().__init__(subject, evictor)
        if torch.autograd._profiler_enabled():
            raise TimerUnavailable("Another profiler is running, and CUPTI serves one at a time.")
        self.is_gated = True
        #: Whether each timed call directly follows an untimed one.
        self.leads_in = False
        probes = self.probe()
        if any(item.start_ns < gate.end_ns - 1000 for gate, items in probes for item in items):
            self.is_gated = False  # Work on a stream that ignores the gate would overlap it.
            probes = self.probe()
        one_stream = all(item.stream == gate.stream for gate, items in probes for item in items)
        is_short = subject.typical.wall_s < LONGEST_REST_S
        self.leads_in = evictor is None and one_stream and is_short and not self.waits()
        work = probes[-1].work
        idle_s = min(sum(cupti.gaps_s(probe.work)) for probe in probes)
        # Kernels that are queued ahead of time start within 2 µs or so of each other.
        if idle_s > max(4e-6 * (len(work) - 1), 0.02 * cupti.span_s(work)):
            cause = f"the time includes {idle_s * 1e6:.0f} µs in which the GPU waits for the host"
            self.flags.append(Flag.GAPS.because(cause))

    def probe(self) -> list[cupti.Bracket]:
        tries = 3 if self.subject.typical.wall_s < LONGEST_GATE_S else 1
        turns = [Turn(self.subject, self.subject.rehearsal(), keeps=False)] * tries
        try:
            readings, found, _ = _traced(lambda: Timer.burst({self.subject: self}, turns), turns)
        except Fault as fault:
            raise fault.error from None
        self.guess_s = max(self.guess_s, min(reading.cost_s for reading in readings))
        return found

    def waits(self) -> bool:
        """Whether the call synchronizes, so that nothing can be enqueued behind it in time."""
        call, opened = self.subject.rehearsal(), torch.cuda.Event()
        with self.subject.scope():
            call.reset()
            spin(GATE, self.gate_s + 2e-3, self.device)
            opened.record()
            call.run()
            waited = opened.query()
            synchronize(self.device)
        return waited

    @classmethod
    def burst(cls, timers: Mapping[Subject, Timer], turns: Sequence[Turn]) -> list[Reading]:
        readings, found, is_repeat = _traced(lambda: Timer.burst(timers, turns), turns)
        return [
            Reading(
                span_s := cupti.span_s(work),
                reading.cost_s,
                dejittered_s=span_s - jitter_s(cupti.gaps_s(work)),
                launches=tuple((item.name, (item.end_ns - item.start_ns) / 1e9) for item in work),
                is_repeat=is_repeat,
            )
            for reading, (_, work) in zip(readings, found, strict=True)
        ]

    def sample(self, turn: Turn) -> Reading:
        """The time is in the trace, which `burst` reads once all turns have run."""
        # The rest comes first, as a card that starts from idle runs a few percent slower.
        spin(GATE, self.gate_s * (2 if self.leads_in else 1), self.device)
        self.set_cache(turn, 1 if self.leads_in and turn.call.can_loop else 0)
        spin(GATE, 0, self.device)
        if not self.is_gated:
            synchronize(self.device)
        self.run(turn)
        synchronize(self.device)
        return Reading(0.0)

    def sustain(self, turns: Sequence[Turn]) -> list[float]:
        def launch() -> None:
            for turn in turns:
                self.reset(turn)
                spin(GATE, 0, self.device)
                self.run(turn)

        found = zip(turns, _traced(launch, turns)[1], strict=True)
        return [cupti.busy_s(work) / turn.count for turn, (_, work) in found]

    def run(self, turn: Turn) -> None:
        stream = torch._C._cuda_getCurrentStream(self.device.index)
        turn.run()
        torch._C._cuda_setStream(*stream)  # The call may have left another one current.
        spin(MARK, 0, self.device)
        turn.finish()


def _traced(
    launch: Callable[[], Result], turns: Sequence[Turn]
) -> tuple[Result, list[cupti.Bracket], bool]:
    """What `launch` returns, each turn's work, and whether it had to be run again."""
    # A process's first profile can come back empty. That is a reason to retry, never a zero.
    for attempt in range(3):
        with cupti.profiler(turns[0].subject.device) as profile:
            result = launch()
        found = cupti.brackets(cupti.activities(profile))
        if len(found) == len(turns) and all(bracket.work for bracket in found):
            return result, found, attempt > 0
    if len(found) != len(turns):
        raise TimerUnavailable(f"CUPTI recorded {len(found)} of {len(turns)} calls.")
    idle = next(turn for turn, (_, work) in zip(turns, found, strict=True) if not work)
    error = TimerUnavailable("The call launched no work on the GPU. Use timer=wall.")
    raise Fault(idle.subject, error)
