"""Events around the replay of a CUDA graph, which is captured anew for each set of inputs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from runner.measurement.device.identity import synchronize
from runner.measurement.inputs.calls import BareCall
from runner.measurement.timing.cache import Evictor
from runner.measurement.timing.subject import Reading, Subject, Turn, faults_of
from runner.measurement.timing.timers._base import LOOP_S, Timer, TimerUnavailable
from runner.measurement.timing.timers.events import EventsTimer


class _Captured(NamedTuple):
    reset: torch.cuda.CUDAGraph | None
    graph: torch.cuda.CUDAGraph
    calls: int
    #: Where each replay leaves its output.
    returned: Any


class GraphTimer(EventsTimer):
    def __init__(self, subject: Subject, evictor: Evictor | None) -> None:
        super().__init__(subject, evictor)
        self.stream = torch.cuda.Stream(self.device)
        self.captured: WeakKeyDictionary[BareCall, _Captured] = WeakKeyDictionary()
        # Graphs share a pool, which lasts only while one of them does.
        self.pool = torch.cuda.graph_pool_handle()
        with torch.cuda.stream(self.stream):
            self.keeper = self.record(lambda: torch.zeros(1, device=self.device))
        call = subject.rehearsal()
        with subject.scope():
            synchronize(self.device)
            with torch.cuda.stream(self.stream):
                call.once()  # Libraries set up per stream, which can't be captured.
            synchronize(self.device)
            self.capture(Turn(subject, call))
            self.captured.clear()

    def loop_length(self) -> int:
        return 1 if self.evictor else math.ceil(2 * LOOP_S / self.subject.typical.wall_s)

    @classmethod
    def burst(cls, timers: Mapping[Subject, Timer], turns: Sequence[Turn]) -> list[Reading]:
        for turn in turns:
            timer = timers[turn.subject]
            assert isinstance(timer, GraphTimer)
            with faults_of(turn.subject), turn.subject.scope():
                timer.capture(turn)
        return super().burst(timers, turns)

    def sample(self, turn: Turn) -> Reading:
        return super().sample(turn)._replace(is_repeat=not self.subject.needs_new_inputs)

    def sustain(self, turns: Sequence[Turn]) -> list[float]:
        for turn in turns:
            self.capture(turn)
        return super().sustain(turns)

    def reset(self, turn: Turn) -> None:
        if turn.call.reseed:
            turn.call.reseed()
        if reset := self.captured[turn.call].reset:
            reset.replay()

    def launch(self, turn: Turn) -> int:
        _, graph, calls, turn.returned = self.captured[turn.call]
        replays = math.ceil(turn.count / calls)
        for _ in range(replays):
            graph.replay()
        return replays * calls

    def capture(self, turn: Turn) -> None:
        call, calls = turn.call, min(turn.count, self.loop_length())
        if call in self.captured and self.captured[call].calls == calls:
            return
        # A kernel that the capture misses runs at once. It must leave nothing of use behind.
        hand_over = call.withhold()
        synchronize(self.device)
        try:
            with torch.cuda.stream(self.stream):
                reset = self.record(lambda: call.reset(reseed=False)) if call.resets else None
                graph = self.record(lambda: turn.run(calls))
        finally:
            synchronize(self.device)
            hand_over()
        self.captured[call], turn.returned = _Captured(reset, graph, calls, turn.returned), None
        if not self.subject.needs_new_inputs:
            self.reset(turn)
            graph.replay()  # The first replay also uploads the graph.
        call.poison(self.captured[call].returned)

    def record(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        # Synchronizing during a capture leaves torch's allocator and generator in capture mode,
        # so have torch refuse before the driver sees it.
        graph, debug_mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
        try:
            graph.capture_begin(self.pool)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # That the mode is a prototype.
                    torch.cuda.set_sync_debug_mode("error")
                work()
            finally:
                torch.cuda.set_sync_debug_mode(debug_mode)
                torch.cuda.set_stream(self.stream)
                graph.capture_end()
        except RuntimeError as error:
            cause = str(error.__context__ or error).splitlines()[0]
            raise TimerUnavailable(f"A CUDA graph can't capture this call: {cause}") from error
        return graph
