"""The four timers. Each takes burst samples, one call at a time, and sustained ones in batches."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from time import perf_counter
from typing import TypeVar

import torch

from runner.jitter import jitter_s
from runner.measurement import cupti
from runner.measurement.cache import CacheFlusher
from runner.measurement.device import synchronize
from runner.measurement.spin import GATE, MARK, spin
from runner.measurement.subject import Subject
from runner.workload import Skip

Result = TypeVar("Result")

#: A device synchronize on an idle GPU takes well under this.
STRAY_WORK_S = 30e-6
_LONGEST_GATE_S = 0.05
_LONGEST_REST_S = 0.005
_BATCH_S = 1e-3


class TimerUnavailable(Skip):
    """This timer can't time this call here."""


class Timer:
    name = ""
    #: The smallest difference that one sample can show.
    resolution_s = 32e-9

    def __init__(self, device: torch.device, flusher: CacheFlusher | None) -> None:
        self.device = device
        self.flusher = flusher

    def prepare(self, subject: Subject) -> None:
        """Find out how to time `subject`, or raise TimerUnavailable."""

    def burst(self, turns: Sequence[Subject]) -> list[float]:
        """One sample per turn."""
        raise NotImplementedError

    def sustain(self, subject: Subject, batch: int, batches: int) -> list[float]:
        """Run back to back. Each sample is the time per call within one batch."""
        raise NotImplementedError

    def each_turn(
        self, turns: Sequence[Subject], sample: Callable[[Subject], Result]
    ) -> list[Result]:
        results = []
        for subject in turns:
            subject.take_turn()
            start = perf_counter()
            if self.flusher:
                self.flusher.flush()
            results.append(sample(subject))
            subject.spent_s += perf_counter() - start
        return results


def rest(subject: Subject) -> None:
    """Idle as between samples, so that a warm-up doesn't run into the power cap either."""
    if subject.device.type == "cuda":
        spin(GATE, min(subject.typical.wall_s, _LONGEST_REST_S), subject.device)


def _gate_s(subject: Subject) -> float:
    """How long the GPU idles before a call.

    Long enough for the host to enqueue all of the call, which hides launch gaps, and about as
    long as the call, which keeps a burst off the power cap. The gate opens by itself, so a call
    that synchronizes can't deadlock behind it.
    """
    typical = subject.typical
    enqueue_s = min(3 * typical.host_s + 50e-6, _LONGEST_GATE_S)
    return max(enqueue_s, min(typical.wall_s, _LONGEST_REST_S))


def _waits_for_gpu(subject: Subject) -> bool:
    """Whether the call synchronizes, so that nothing can be enqueued behind it in time."""
    opened = torch.cuda.Event()
    spin(GATE, _gate_s(subject) + 2e-3, subject.device)
    opened.record()
    subject.run()
    waited = opened.query()
    synchronize(subject.device)
    return waited


class WallTimer(Timer):
    name = "wall"

    def burst(self, turns: Sequence[Subject]) -> list[float]:
        def sample(subject: Subject) -> float:
            # Only the first call of a batch would find the cache cold.
            batch = 1 if self.flusher else math.ceil(_BATCH_S / subject.typical.wall_s)
            return self.time_batch(subject, batch)

        return self.each_turn(turns, sample)

    def sustain(self, subject: Subject, batch: int, batches: int) -> list[float]:
        return [self.time_batch(subject, batch) for _ in range(batches)]

    def time_batch(self, subject: Subject, batch: int) -> float:
        run, calls = subject.run, range(batch)
        synchronize(self.device)
        start = perf_counter()
        for _ in calls:
            run()
        synchronize(self.device)
        return (perf_counter() - start) / batch


class EventTimer(Timer):
    name = "events"

    def prepare(self, subject: Subject) -> None:
        if subject.typical.stray_s > STRAY_WORK_S:
            subject.flags.append(
                f"other-stream: {self.name} miss {subject.typical.stray_s * 1e6:.0f} µs of work "
                "that the current stream doesn't wait for; use timer=kernel"
            )

    def launch(self, subject: Subject) -> int:
        """Enqueue one or more calls, and say how many."""
        subject.run()
        return 1

    def burst(self, turns: Sequence[Subject]) -> list[float]:
        start, end = _event(), _event()

        def sample(subject: Subject) -> float:
            spin(GATE, _gate_s(subject), self.device)
            start.record()
            calls = self.launch(subject)
            end.record()
            synchronize(self.device)
            return max(start.elapsed_time(end) / 1e3, self.resolution_s) / calls

        return self.each_turn(turns, sample)

    def sustain(self, subject: Subject, batch: int, batches: int) -> list[float]:
        events, calls = [_event() for _ in range(batches + 1)], 0
        events[0].record()
        for event in events[1:]:
            calls = 0
            while calls < batch:
                calls += self.launch(subject)
            event.record()
        synchronize(self.device)
        return [start.elapsed_time(end) / 1e3 / calls for start, end in pairwise(events)]


def _event() -> torch.cuda.Event:
    return torch.cuda.Event(enable_timing=True)


class GraphTimer(EventTimer):
    name = "graph"

    def __init__(self, device: torch.device, flusher: CacheFlusher | None) -> None:
        super().__init__(device, flusher)
        self.graphs: dict[Subject, tuple[torch.cuda.CUDAGraph, int]] = {}

    def prepare(self, subject: Subject) -> None:
        calls = 1 if self.flusher else math.ceil(2 * _BATCH_S / subject.typical.wall_s)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self.device)
        with torch.cuda.stream(stream):
            subject.run()  # Libraries set up per stream, which can't be captured.
            synchronize(self.device)
            try:
                self.capture(graph, subject, calls)
            except RuntimeError as error:
                cause = str(error.__context__ or error).splitlines()[0]
                raise TimerUnavailable(f"A CUDA graph can't capture this call: {cause}") from error
        graph.replay()
        synchronize(self.device)
        self.graphs[subject] = graph, calls
        super().prepare(subject)

    def capture(self, graph: torch.cuda.CUDAGraph, subject: Subject, calls: int) -> None:
        # Synchronizing during a capture leaves torch's allocator and generator in capture mode,
        # so have torch refuse before the driver sees it.
        debug_mode = torch.cuda.get_sync_debug_mode()
        graph.capture_begin()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That the mode is a prototype.
                torch.cuda.set_sync_debug_mode("error")
            for _ in range(calls):
                subject.run()
        finally:
            torch.cuda.set_sync_debug_mode(debug_mode)
            graph.capture_end()

    def launch(self, subject: Subject) -> int:
        graph, calls = self.graphs[subject]
        graph.replay()
        return calls


class KernelTimer(Timer):
    """From the first start to the last end of a call's device work, on every stream."""

    name = "kernel"

    def __init__(self, device: torch.device, flusher: CacheFlusher | None) -> None:
        super().__init__(device, flusher)
        self.ungated: set[Subject] = set()
        #: Whether each timed call directly follows an untimed one. Rivals are treated alike.
        self.leads_in = flusher is None

    def prepare(self, subject: Subject) -> None:
        if torch.autograd._profiler_enabled():
            raise TimerUnavailable("Another profiler is running, and CUPTI serves one at a time.")
        tries = 3 if subject.typical.wall_s < _LONGEST_GATE_S else 1
        probes = self.record([subject] * tries)
        work = probes[-1].work
        subject.kernels = dict(Counter(activity.name for activity in work))
        if any(item.start_ns < gate.end_ns - 1000 for gate, items in probes for item in items):
            # Work on a stream that ignores the gate would overlap it and the flush.
            self.ungated.add(subject)
            probes = self.record([subject] * tries)
        one_stream = all(item.stream == gate.stream for gate, items in probes for item in items)
        short = subject.typical.wall_s < _LONGEST_REST_S
        self.leads_in = self.leads_in and one_stream and short and not _waits_for_gpu(subject)
        idle_s = min(sum(cupti.gaps_s(probe.work)) for probe in probes)
        # Kernels that are queued ahead of time start within 2 µs or so of each other.
        if idle_s > max(4e-6 * (len(work) - 1), 0.02 * cupti.span_s(work)):
            subject.flags.append(
                f"gaps: the time includes {idle_s * 1e6:.0f} µs in which the GPU waits for the host"
            )

    def burst(self, turns: Sequence[Subject]) -> list[float]:
        spans = []
        for subject, (_, work) in zip(turns, self.record(turns, self.leads_in), strict=True):
            spans.append(cupti.span_s(work))
            subject.dejittered.append(spans[-1] - jitter_s(cupti.gaps_s(work)))
        return spans

    def sustain(self, subject: Subject, batch: int, batches: int) -> list[float]:
        def launch() -> None:
            for _ in range(batches):
                spin(GATE, 0, self.device)
                for _ in range(batch):
                    subject.run()
                spin(MARK, 0, self.device)

        return [cupti.busy_s(work) / batch for _, work in self.trace(launch, batches)]

    def record(self, turns: Sequence[Subject], lead_in: bool = False) -> list[cupti.Bracket]:
        def sample(subject: Subject) -> None:
            spin(GATE, (1 + lead_in) * _gate_s(subject), self.device)
            if lead_in:
                # Warm means as in a loop: a rival may have displaced this call's data, and a card
                # that starts from idle runs a few percent slower at first.
                subject.run()
                spin(GATE, 0, self.device)
            if subject in self.ungated:
                synchronize(self.device)
            subject.run()
            synchronize(self.device)
            spin(MARK, 0, self.device)

        return self.trace(lambda: self.each_turn(turns, sample), len(turns))

    def trace(self, launch: Callable[[], object], expected: int) -> list[cupti.Bracket]:
        # A process's first profile can come back empty. That is a reason to retry, never a zero.
        for _ in range(3):
            with cupti.profiler(self.device) as profile:
                launch()
            found = cupti.brackets(cupti.activities(profile))
            if len(found) == expected and all(bracket.work for bracket in found):
                return found
        if len(found) == expected:
            raise TimerUnavailable("The call launched no work on the GPU. Use timer=wall.")
        raise TimerUnavailable(f"CUPTI recorded {len(found)} of {expected} calls.")


TIMERS = {timer.name: timer for timer in (KernelTimer, EventTimer, GraphTimer, WallTimer)}
