"""Takes the samples that a policy asks for, with the subjects taking turns."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from time import perf_counter
from typing import TypeVar

from runner.measurement.device.identity import gpu_uuid
from runner.measurement.device.nvml import sensors_of
from runner.measurement.device.telemetry import Telemetry
from runner.measurement.timing.subject import Fault, Reading, Subject, Turn, faults_of, secret
from runner.measurement.timing.timers import Timer
from runner.policies import ENOUGH_SAMPLES, FAILED, Series, Sustained

Item = TypeVar("Item")
#: A subject's turn, with the number of its round. The turns of one round get the same values.
Place = tuple[int, Subject]
#: Is told of a subject that takes no further turns.
Drop = Callable[[Subject, BaseException], None]

_SUSTAINED_SAMPLE_S = 0.02
#: The sets of inputs that one stretch of sustained load goes through, if they fit.
_SUSTAINED_SETS = 4


class Feed:
    """Hands out the calls to time. This one has the same unchecked call for each turn."""

    #: A guess at what one sample costs beyond its timing.
    overhead_s = 0.0

    def batch(self, places: Sequence[Place]) -> list[Turn]:
        """The turns of the first places, as many as there is room for."""
        return [Turn(subject, call := subject.rehearsal(), lead_in=call) for _, subject in places]

    def verify(self, turns: Sequence[Turn], samples: Sequence[float], share: float) -> None:
        """Raise a Fault for a turn that was wrong. `share` is how much of its round this is."""

    def retreats(self, error: BaseException) -> bool:
        """Whether its own batches may have caused the error, and will be smaller from now on."""
        return False


@dataclass(eq=False)
class Samples:
    timer: Timer
    series: Series
    telemetry: Telemetry
    #: One for each sample of a burst, also for those that proved to be part of the warm-up.
    readings: list[Reading] = field(default_factory=list)
    #: Whether the timer ran a call more than once.
    repeated: bool = False


def sample_in_turns(timers: Sequence[Timer], feed: Feed, drop: Drop) -> dict[Subject, Samples]:
    """Those with the same timer and policy take turns. One that fails is left out."""
    groups: dict[object, list[Timer]] = defaultdict(list)
    for timer in timers:
        policy = timer.subject.method.policy
        groups[policy, isinstance(policy, Sustained) or type(timer)].append(timer)
    taken: dict[Subject, Samples] = {}
    for group in groups.values():
        is_sustained = isinstance(group[0].subject.method.policy, Sustained)
        sensors = sensors_of(gpu_uuid(group[0].device))
        shared = Telemetry(sensors)
        every = {
            timer.subject: Samples(
                timer,
                Series(guess_s=timer.guess_s, overhead_s=feed.overhead_s),
                Telemetry(sensors, energy=True) if is_sustained else shared,
            )
            for timer in group
        }
        if is_sustained:
            _sample_sustained(every, feed, drop)
        else:
            with shared.watch():
                _sample_bursts(every, feed, drop)
        taken |= {subject: each for subject, each in every.items() if each.series.stop != FAILED}
    return taken


def interleave(counts: Mapping[Item, int]) -> list[list[Item]]:
    """A, B, then B, A: neither always follows the other, or runs later on average."""
    rounds = []
    for index in range(max(counts.values())):
        items = [item for item, count in counts.items() if index < count]
        rounds.append(items[::-1] if index % 2 else items)
    return rounds


def _completes(
    step: Callable[[], None], every: Mapping[Subject, Samples], feed: Feed, drop: Drop
) -> bool:
    """False if the step is still to be done, in less memory or without a subject that failed."""
    try:
        step()
    except Exception as error:
        if feed.retreats(error):
            return False
        if not isinstance(error, Fault):
            raise
        drop(error.subject, error.error)
        every[error.subject].series.stop = FAILED
        return False
    return True


def _sample_bursts(every: Mapping[Subject, Samples], feed: Feed, drop: Drop) -> None:
    timers = {subject: samples.timer for subject, samples in every.items()}
    first, series = next(iter(timers.values())), [samples.series for samples in every.values()]
    places: list[Place] = []

    def take_batch() -> None:
        turns = feed.batch(places)
        for turn in turns:
            if turn.call.can_loop and not turn.subject.needs_new_inputs:
                turn.count = timers[turn.subject].loop_length()
        readings = first.burst(timers, turns)
        feed.verify(turns, [reading.seconds for reading in readings], len(turns) / sum(counts))
        for turn, reading in zip(turns, readings, strict=True):
            samples = every[turn.subject]
            samples.readings.append(reading)
            samples.series.samples.append(reading.seconds)
            samples.series.spent_s += reading.cost_s
            samples.repeated |= reading.is_repeat or turn.count > 1
        del places[: len(turns)]

    for counts in first.subject.method.policy.rounds(series, first.resolution_s):
        start = perf_counter() - sum(each.spent_s for each in series)
        rounds = interleave(dict(zip(every, counts, strict=True)))
        places[:] = [(index, subject) for index, turns in enumerate(rounds) for subject in turns]
        while places:
            if not _completes(take_batch, every, feed, drop):
                places[:] = [place for place in places if every[place[1]].series.stop != FAILED]
        overhead_s = perf_counter() - start - sum(each.spent_s for each in series)
        for each, count in zip(series, counts, strict=True):
            each.overhead_s += overhead_s * count / max(sum(counts), 1)


def _sample_sustained(every: Mapping[Subject, Samples], feed: Feed, drop: Drop) -> None:
    """Keep each subject under load for the policy's time, in two halves that are interleaved."""
    halves, periods_s = 2 if len(every) > 1 else 1, dict[Subject, float]()

    def take_half() -> None:
        samples, policy = every[subject], subject.method.policy
        assert isinstance(policy, Sustained)
        with faults_of(subject):
            if subject.needs_new_inputs:
                _sustain_on_new_inputs(samples, feed, policy.seconds / halves)
            else:
                if subject not in periods_s:
                    periods_s[subject] = _period_s(samples, 0.1 * policy.seconds)
                period_s = periods_s[subject]
                count = math.ceil(min(_SUSTAINED_SAMPLE_S, policy.seconds / 40) / period_s)
                wanted = max(round(policy.seconds / halves / (count * period_s)), 1)
                _sustain(samples, feed, count, wanted)
        samples.series.stop = "seconds"

    for subject in (each for turns in interleave(dict.fromkeys(every, halves)) for each in turns):
        while every[subject].series.stop != FAILED:
            if _completes(take_half, every, feed, drop):
                break


def _sustain(samples: Samples, feed: Feed, count: int, wanted: int) -> None:
    """Each sample is the mean of `count` calls on one of a few sets of inputs."""
    subject = samples.timer.subject
    places = [(index, subject) for index in range(min(wanted, _SUSTAINED_SETS))]
    calls = [turn.call for turn in feed.batch(places)]
    # A call that needs resetting is timed alone, and `count` of those are averaged.
    group = 1 if calls[0].can_loop else count
    turns = [
        Turn(subject, calls[index % len(calls)], count // group, keeps=False)
        for index in range(wanted * group)
    ]
    for index in range(len(calls)):
        secret.choice(turns[index :: len(calls)]).keeps = True
    with samples.telemetry.watch():
        times = _under_load(samples.timer, turns)
    feed.verify(turns, times, 1.0)
    samples.repeated |= wanted * count > len(calls)
    samples.series.samples += [fmean(times[at : at + group]) for at in range(0, len(times), group)]


def _sustain_on_new_inputs(samples: Samples, feed: Feed, seconds: float) -> None:
    """As many calls back to back as can be prepared ahead, with a pause to prepare the next."""
    subject, end = samples.timer.subject, perf_counter() + seconds
    count = min(math.ceil(seconds / subject.typical.wall_s), ENOUGH_SAMPLES)
    while not samples.series.samples or perf_counter() < end:
        turns = feed.batch([(index, subject) for index in range(count)])
        times = _under_load(samples.timer, turns)
        feed.verify(turns, times, 1.0)
        samples.series.samples += times


def _under_load(timer: Timer, turns: Sequence[Turn]) -> list[float]:
    with timer.subject.scope() as outcomes:
        times = timer.sustain(turns)
        outcomes += filter(None, (turn.outcome for turn in turns))
    return times


def _period_s(samples: Samples, seconds: float) -> float:
    """How long each call of a loop takes, with its resetting and the host's share."""
    timer, subject = samples.timer, samples.timer.subject
    count = int(seconds / 2 / subject.typical.wall_s)
    if not count:
        return subject.typical.wall_s
    call, start = subject.rehearsal(), perf_counter()
    if call.can_loop:
        period_s = median(_under_load(timer, [Turn(subject, call, count, keeps=False)] * 2))
    else:
        _under_load(timer, [Turn(subject, call, keeps=False)] * count)
        period_s = (perf_counter() - start) / count
    samples.series.warmup_s += perf_counter() - start
    # The kernel timer leaves out the host's share, which still sets the period.
    return max(period_s, subject.typical.host_s if timer.name == "kernel" else 0.0)
