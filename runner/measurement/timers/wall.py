"""The host's clock, with the device synchronized at both ends."""

from __future__ import annotations

import math
from collections.abc import Sequence
from time import perf_counter

from runner.measurement import heap
from runner.measurement.device import synchronize
from runner.measurement.pace import Usage, read_rulers
from runner.measurement.timers._base import LOOP_S, Timer
from runner.measurement.trial import Trial, Turn


class WallTimer(Timer):
    needs_gpu = False
    hides_host = False
    #: Whether the last call on a CPU ran into pages that weren't mapped.
    lacks_room = True

    def loop_length(self, trial: Trial) -> int:
        # Only the first call of a loop would find the cache cold.
        return 1 if self.evictor else math.ceil(LOOP_S / trial.typical.wall_s)

    def burst(self, turns: Sequence[Turn]) -> list[float]:
        def sample(turn: Turn) -> float:
            self.set_cache(turn, lead_in=turn.count > 1)
            return self.clock(turn)

        return self.each_turn(turns, self.sample_cpu if self.device.type == "cpu" else sample)

    def sample_cpu(self, turn: Turn) -> float:
        if self.lacks_room:
            heap.make_room()
        self.set_cache(turn, lead_in=turn.count > 1)
        before = Usage.now()
        start = perf_counter()
        turn.run()
        seconds = perf_counter() - start
        after = Usage.now()
        turn.finish()  # At once, or work that was left to a thread would have time to end.
        own_s = after.own_s(before, seconds) / turn.count
        turn.trial.series.readings.append((own_s, *read_rulers()))
        self.lacks_room = after.page_faults > before.page_faults
        return seconds / turn.count

    def sustain(self, turns: Sequence[Turn]) -> list[float]:
        samples = []
        for turn in turns:
            self.reset(turn)
            samples.append(self.clock(turn))
        return samples

    def clock(self, turn: Turn) -> float:
        synchronize(self.device)
        start = perf_counter()
        turn.run()
        synchronize(self.device)
        seconds = perf_counter() - start
        turn.finish()
        return seconds / turn.count
