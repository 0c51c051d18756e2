"""What Bencher and github-action-benchmark read."""

import json

import pytest

import runner

SAMPLES = {"samples_s": [step * 1e-6 for step in range(1, 22)], "regime": "burst"}
NAME = "w fp8 512 base (forward kernel cold burst)"


def test_both_formats_have_the_time_and_its_interval(saved_job, command):
    job = saved_job("job", SAMPLES, {"impl": "few", "samples_s": [1e-6]})
    row = runner.load(job).iloc[0]
    bencher = json.loads(command("summary", job, "--format", "bencher").out)
    interval = {"lower_value": 1e9 * row["ci_low_s"], "upper_value": 1e9 * row["ci_high_s"]}
    assert bencher.pop(NAME) == {"latency": pytest.approx({"value": 11_000, **interval})}
    assert list(bencher.values()) == [{"latency": {"value": pytest.approx(1000)}}]
    first, few = json.loads(command("summary", job, "--format", "github-benchmark").out)
    assert first.pop("extra").startswith("95% interval: 6 to 16 us")
    assert first == {"name": NAME, "unit": "us", "value": pytest.approx(11), "range": "± 5"}
    assert "range" not in few


def test_only_proven_times_reach_a_dashboard(saved_job, command):
    job = saved_job("job", SAMPLES, {"impl": "odd", "status": "unproven"})
    done = command("summary", job, "--format", "bencher")
    assert (list(json.loads(done.out)), "unproven: 512 odd" in done.err) == ([NAME], True)
    assert command("summary", job, "--where", "impl=odd", "--format", "bencher").code == 1


def test_no_row_replaces_another(saved_job, command):
    jobs = [saved_job(f"seed{n}", SAMPLES, swept={"seed": n}) for n in (1, 2)]
    jobs.append(saved_job("warm", SAMPLES | {"cache": "warm"}, swept={"seed": 1}))
    assert len(json.loads(command("summary", *jobs, "--format", "bencher").out)) == 3
    done = command("summary", saved_job("a", {}), saved_job("b", {}), "--format", "bencher")
    assert (done.code, done.out, "Give one run" in done.err) == (2, "", True)
