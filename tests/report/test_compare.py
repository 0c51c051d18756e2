import json
import random

import pytest

from runner.jitter import DEJITTERED
from runner.store.records import PlannedCase


def timed(factor, **others):
    return {"samples_s": [1e-5 * factor] * 20, **others}


def verdicts(outcome):
    return [pair["verdict"] for pair in json.loads(outcome.out)]


@pytest.mark.parametrize(
    ("new", "verdict", "code"),
    [
        (timed(1.01), "same", 0),
        (timed(1.05), "slower", 1),
        (timed(0.9), "faster", 0),
        ({"samples_s": [0.8e-5, 1.05e-5, 1.4e-5]}, "unclear", 0),
        (timed(1.05, device="cpu"), "unclear", 0),
        ({"status": "wrong"}, "broken", 1),
        ({"status": "skipped"}, "broken", 1),
    ],
)
def test_verdicts(saved_job, command, new, verdict, code):
    outcome = command("compare", saved_job("old", {}), saved_job("new", new), "--format", "json")
    assert (verdicts(outcome), outcome.code) == ([verdict], code)


def test_the_threshold_is_in_percent(saved_job, command):
    runs = saved_job("old", {}), saved_job("new", timed(1.08))
    assert command("compare", *runs, "--threshold", "10").code == 0
    assert command("compare", *runs, "--threshold", "5%").code == 1
    assert command("compare", *runs, "--threshold", "-1").code == 2


def test_unmatched_rows_warnings_and_geomean(saved_job, command):
    old = saved_job("old", {}, {"impl": "b"}, {"size": "8"})
    new = saved_job(
        "new", timed(2, timer="events"), timed(8, impl="b", cache="warm"), {"size": "9"}
    )
    out = command("compare", old, new, "--format", "markdown").out
    for text in (
        "geomean of new/old time 4.000",
        "timer differs: kernel before, events now",
        "cache differs",
        "Only in OLD: w fp8 8 base",
        "Only in NEW: w fp8 9 base",
        "noise floor of 2%",
        "| 512 | b | 10.0 µs | 80.0 µs | 8.000 |",
    ):
        assert text in out


def test_a_gate_that_matches_nothing_fails(saved_job, command):
    assert command("compare", saved_job("old", {}), saved_job("new", {"size": "9"})).code == 1


def test_sweeps_match_by_key_not_by_order(saved_job, command, tmp_path):
    for side, order in (("old", (1, 2)), ("new", (2, 1))):
        for job, width in enumerate(order):
            saved_job(f"{side}/{job}", timed(width), swept={"workload.width": width})
    outcome = command("compare", tmp_path / "old", tmp_path / "new", "--format", "json")
    assert verdicts(outcome) == ["same", "same"]


def test_repeats_absorb_noise_between_processes(saved_job, command):
    chance = random.Random(0)

    def run(name):
        rows = [
            timed(chance.lognormvariate(0, 0.05), size=str(size), repeat=repeat)
            for size in range(200)
            for repeat in range(5)
        ]
        return saved_job(name, *rows)

    outcome = command("compare", run("old"), run("new"), "--format", "json")
    assert sum(verdict in ("slower", "faster") for verdict in verdicts(outcome)) <= 10
    assert "noise floor" not in outcome.err


def test_a_side_with_one_row_in_two_runs_is_refused(saved_job, command, tmp_path):
    saved_job("new/first", {})
    saved_job("new/second", {"samples_s": [1.0] * 20})
    refused = command("compare", saved_job("old", {}), tmp_path / "new")
    assert (refused.code, "first and second" in refused.err) == (2, True)


def test_each_value_of_a_key_that_one_side_swept_is_compared(saved_job, command, tmp_path):
    saved_job("new/0", {}, swept={"seed": 0})
    saved_job("new/1", {"samples_s": [2e-5] * 20}, swept={"seed": 1})
    done = command("compare", saved_job("old", {}), tmp_path / "new", "--format", "json")
    verdicts = [(pair["seed"], pair["verdict"]) for pair in json.loads(done.out)]
    assert (done.code, verdicts) == (1, [(0, "same"), (1, "slower")])


def test_part_of_a_run_never_passes_the_gate(saved_job, command):
    planned = [PlannedCase("fp8", size, "", ["base"]) for size in ("512", "1024")]
    old, new = saved_job("old", {}), saved_job("new run", {}, cases=planned)
    done = command("compare", old, new)
    assert (done.code, f"resume '{new}'" in done.err) == (1, True)


def three_kernels(span_us, dejittered_us=None, **others):
    row = timed(span_us / 10, kernels={"short": 3}, **others)
    return row | {
        "metrics": dict.fromkeys(DEJITTERED, dejittered_us * 1e-6) if dejittered_us else {}
    }


@pytest.mark.parametrize(
    ("old", "new", "verdict", "note"),
    [
        (three_kernels(8.3, 8.2), three_kernels(9, 8.2), "same", "without their launch jitter"),
        (three_kernels(9, 8.2), three_kernels(8.7, 8.6), "slower", "without their launch jitter"),
        (three_kernels(8.3), three_kernels(9, 8.2), "unclear", "didn't record"),
        (three_kernels(8.3), three_kernels(11), "slower", "didn't record"),
        (timed(0.6, timer="events"), timed(0.65, timer="events"), "unclear", "didn't record"),
        (timed(0.6, timer="graph"), timed(0.65, timer="graph"), "unclear", "didn't record"),
        (*(timed(time, timer="graph", cache="warm") for time in (0.6, 0.65)), "slower", "floor"),
    ],
)
def test_launch_jitter_is_no_change(saved_job, command, old, new, verdict, note):
    done = command("compare", saved_job("old", old), saved_job("new", new), "--format", "json")
    (pair,) = json.loads(done.out)
    assert pair["verdict"] == verdict
    assert pair["ratio"] == pytest.approx(pair["new_s"] / pair["old_s"])
    assert note in done.err


def test_repeats_are_compared_without_launch_jitter(saved_job, command):
    def run(name, *times_us):
        rows = (three_kernels(*times, repeat=index) for index, times in enumerate(times_us))
        return saved_job(name, *rows)

    old = run("old", (9, 8.1), (8.3, 8.2), (8.8, 8.21))
    new = run("new", (8.7, 8.62), (9.4, 8.61), (8.8, 8.6))
    (pair,) = json.loads(command("compare", old, new, "--format", "json").out)
    assert (pair["ratio"], pair["verdict"]) == (pytest.approx(1.05), "slower")
    partly = run("partly", (8.7, 8.62), (9.4,), (8.8, 8.6))
    (pair,) = json.loads(command("compare", old, partly, "--format", "json").out)
    assert (pair["ratio"], pair["verdict"]) == (pytest.approx(1), "unclear")
