"""CUDA events on the current stream."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from runner.flags import Flag
from runner.measurement.device.identity import synchronize
from runner.measurement.device.spin import GATE, spin
from runner.measurement.timing.cache import Evictor
from runner.measurement.timing.streams import stray_s
from runner.measurement.timing.subject import Reading, Subject, Turn
from runner.measurement.timing.timers._base import Timer

Timed = tuple[torch.cuda.Event, torch.cuda.Event, int]


class EventsTimer(Timer):
    def __init__(self, subject: Subject, evictor: Evictor | None) -> None:
        super().__init__(subject, evictor)
        if missed_s := stray_s(subject):
            self.flags.append(
                Flag.OTHER_STREAM.because(
                    f"{self.name} miss {missed_s * 1e6:.0f} µs of work that the current stream "
                    "doesn't wait for; use timer=kernel"
                )
            )

    def launch(self, turn: Turn) -> int:
        """Enqueue the turn's calls, and say how many there were."""
        turn.run()
        return turn.count

    def sample(self, turn: Turn) -> Reading:
        # A stream that doesn't wait for this one would do its work during the gate, unseen.
        hand_over = turn.call.withhold()
        spin(GATE, self.gate_s, self.device)
        self.set_cache(turn)
        hand_over()
        return Reading(self.read([self.enqueue(turn)])[0])

    def sustain(self, turns: Sequence[Turn]) -> list[float]:
        timed = []
        for turn in turns:
            self.reset(turn)
            timed.append(self.enqueue(turn))
        return self.read(timed)

    def enqueue(self, turn: Turn) -> Timed:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        stream = torch.cuda.current_stream(self.device)
        start.record(stream)
        calls = self.launch(turn)
        end.record(stream)
        torch.cuda.set_stream(stream)  # The call may have left another one current.
        turn.finish()
        return start, end, calls

    def read(self, timed: Sequence[Timed]) -> list[float]:
        synchronize(self.device)
        return [max(a.elapsed_time(b) / 1e3, self.resolution_s) / calls for a, b, calls in timed]
