"""The policies, against scripted samples. tests/gpu has them on real timers."""

import itertools
import math
import random

import pytest
import torch

import runner
from runner.jitter import jitter_s
from runner.measurement.device import cupti
from runner.measurement.timing import sampling
from runner.measurement.timing.noise import jitter_flags, sample_flags
from runner.policies import Adaptive, Series
from runner.statistics import median_interval


def sampled(*scripts, typical_s=1e-3):
    every, scripts = [Series(guess_s=typical_s) for _ in scripts], list(map(iter, scripts))
    for counts in Adaptive().rounds(every, resolution_s=32e-9):
        for series, script, count in zip(every, scripts, counts, strict=True):
            taken = list(itertools.islice(script, count))
            series.samples += taken
            series.spent_s += sum(taken)
    return every


def noisy(middle_s, spread):
    chance = random.Random(0)
    return (middle_s * chance.lognormvariate(0, spread) for _ in itertools.count())


def test_a_steady_call_stops_early():
    (series,) = sampled(noisy(1e-3, 0.002))
    assert (series.stop, len(series.samples)) == ("tight", 40)


def test_a_noisy_call_stops_at_its_budget():
    (series,) = sampled(noisy(1e-2, 0.3), typical_s=1e-2)
    assert series.stop == "budget"
    assert 0.9 < sum(series.samples) < 1.2


def test_a_short_kernel_is_not_held_to_a_target_below_the_timers_tick():
    (series,) = sampled(itertools.cycle([1.984e-6, 2.016e-6, 2.048e-6]), typical_s=2e-5)
    assert (series.stop, len(series.samples)) == ("tight", 100)


def test_sampling_stops_when_it_no_longer_helps():
    (series,) = sampled(itertools.cycle([1e-5, 2e-5]), typical_s=2e-5)
    assert series.stop == "stalled"
    assert len(series.samples) <= 400


def test_a_warm_up_that_was_too_short_is_made_longer():
    (series,) = sampled(itertools.chain([2e-3] * 33, itertools.repeat(1e-3)))
    assert series.stop == "tight"
    assert median_interval(series.samples) == (1e-3, 1e-3)
    assert series.warmup_s > 0


def test_a_call_of_seconds_gets_few_samples_and_a_flag():
    (slow, quick) = sampled(itertools.repeat(3.0), noisy(1e-3, 0.001), typical_s=3.0)
    assert (len(slow.samples), slow.stop, quick.stop) == (1, "budget", "tight")
    assert sample_flags(slow.samples, None)[0].startswith("few-samples: 1")


def test_rows_take_turns_until_the_noisier_is_done():
    (steady, restless) = sampled(noisy(1e-4, 0.001), noisy(1e-4, 0.03))
    assert len(steady.samples) == len(restless.samples) > 40
    assert sampling.interleave({"a": 3, "b": 2}) == [["a", "b"], ["b", "a"], ["a"]]


def test_the_medians_interval_covers_95_percent():
    for count in range(9, 400):
        low, high = median_interval(range(count))
        coverage = sum(math.comb(count, below) for below in range(low + 1, high + 1)) / 2**count
        assert 0.949 <= coverage < 0.997


@pytest.mark.parametrize(
    ("samples", "host_s", "flag"),
    [
        ([1.0, 2.0] * 10, None, "noisy: the median is known to ±34.7%"),
        ([1.0] * 20 + [1.03] * 20, None, "drifting: the later samples differ by +3.0%"),
        ([3e-6] * 20, 20e-6, "launch-bound: a call costs the host 20.0 µs and the GPU 3.0 µs"),
    ],
)
def test_flags_quote_their_number(samples, host_s, flag):
    (found,) = sample_flags(samples, host_s)
    assert found.startswith(flag)


def test_a_trace_is_cut_by_launch_order_on_any_stream():
    def activity(launch, start_us, end_us, name):
        return cupti.Activity(launch, start_us * 1000, end_us * 1000, name)

    trace = [
        activity(1, 0, 40, "flush"),
        activity(2, 40, 90, "runner_gate"),
        activity(3, 90, 95, "main"),
        activity(4, 100, 350, "side"),
        activity(5, 120, 130, "overlapped"),
        activity(6, 360, 361, "runner_mark"),
        activity(7, 370, 410, "flush"),
    ]
    ((_, work),) = cupti.brackets(trace)
    assert (cupti.span_s(work), cupti.busy_s(work)) == (260e-6, 255e-6)
    assert cupti.gaps_s(work) == [5e-6]


@pytest.mark.parametrize(
    ("gaps_us", "left_us"),
    [([], 0), ([0.95, 1.5], 1.8), ([1.2, 1.2], 1.8), ([0.1, 0.4], 0.5), ([1.2, 500], 500.2)],
    ids=["one kernel", "queued", "queued in another process", "in a graph", "a stall"],
)
def test_only_the_jitter_of_a_gap_is_taken_out(gaps_us, left_us):
    assert sum(gaps_us) - 1e6 * jitter_s(gap / 1e6 for gap in gaps_us) == pytest.approx(left_us)


def test_jitter_is_flagged_where_it_can_matter():
    (flag,) = jitter_flags([8.7e-6], [8.2e-6], launches=3)
    assert flag == "jitter: the gaps between 3 launches can move the time by ±8%"
    assert not jitter_flags([100.5e-6], [100e-6], launches=3)
    assert not jitter_flags([6.7e-6], [6.7e-6], launches=3)


def test_measure_batches_a_very_short_call_and_says_that_it_was_warm():
    calls = itertools.count()
    measured = runner.measure(calls.__next__, iterations="quick")
    assert (measured.timer, measured.cache) == ("wall", "warm")
    assert any(flag.startswith("warm:") for flag in measured.flags)
    assert next(calls) > 50 * len(measured.samples)


def test_measure_leaves_out_the_first_call_and_the_flush(monkeypatch):
    now = [0.0]

    def takes(seconds):
        now[0] += seconds

    for module in ("timing.timers.wall", "inputs.caller"):
        monkeypatch.setattr(f"runner.measurement.{module}.perf_counter", lambda: now[0])
    monkeypatch.setattr("runner.measurement.timing.cache.Evictor.evict", lambda *_: takes(0.05))
    lengths = itertools.chain([0.2], itertools.repeat(0.001))
    measured = runner.measure(lambda: takes(next(lengths)), iterations="quick")
    assert measured.cache == "cold"
    assert measured.metrics["first_call_s"] == 0.2
    assert measured.samples == pytest.approx([0.001] * len(measured.samples))


def test_a_warm_sample_leaves_out_the_slow_calls_after_other_work(monkeypatch):
    now, since = [0.0], [0]

    def call():
        since[0] += 1
        now[0] += 0.003 if since[0] <= 3 else 0.002

    for module in ("timing.timers.wall", "inputs.caller"):
        monkeypatch.setattr(f"runner.measurement.{module}.perf_counter", lambda: now[0])
    monkeypatch.setattr(sampling.Turn, "finish", lambda _: since.__setitem__(0, 0))
    measured = runner.measure(call, cache="warm", iterations="quick")
    assert measured.samples == pytest.approx([0.002] * len(measured.samples))


@pytest.mark.parametrize("option", [{"timer": "kernel"}, {"cache": "hot"}, {"iterations": "x"}])
def test_measure_refuses_what_it_cannot_do(option):
    with pytest.raises(runner.BadInput):
        runner.measure(torch.sin, torch.ones(1), **option)
