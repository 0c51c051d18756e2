import json
import random
import re
import shutil

import pytest

import runner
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
        "new", timed(4, device_name="Other"), timed(8, impl="b", cache="warm"), {"size": "9"}
    )
    out = command("compare", old, new, "--format", "markdown").out
    for text in (
        "geomean of new/old time 4.000",
        "device_name differs",
        "Not comparable, the cache was cold, and is warm",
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
        (three_kernels(9, 8.2), three_kernels(8.7, 8.6), "unclear", "without their launch jitter"),
        (three_kernels(8.5, 8.2), three_kernels(8.7, 8.6), "slower", "without their launch jitter"),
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
    new = run("new", (8.7, 8.62), (9.4, 8.61), (8.9, 8.6))
    (pair,) = json.loads(command("compare", old, new, "--format", "json").out)
    assert (pair["ratio"], pair["verdict"]) == (pytest.approx(8.9 / 8.8), "slower")
    partly = run("partly", (8.7, 8.62), (9.4,), (8.8, 8.6))
    (pair,) = json.loads(command("compare", old, partly, "--format", "json").out)
    assert (pair["ratio"], pair["verdict"]) == (pytest.approx(1), "unclear")


def repeated(saved_job, name, *factors, **others):
    return saved_job(name, *(timed(f, repeat=n, **others) for n, f in enumerate(factors)))


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ((1, 1.01, 0.99, 1.02, 2), (1.2, 1.21, 1.19, 1.22, 1.2), "slower"),
        ((1, 1.01, 0.99, 1.02, 1), (1.2, 1.21, 1.19, 1.22, 0.6), "slower"),
        ((1, 1.2), (2.1, 2.6), "slower"),
        ((1, 1.3, 0.8), (1.4, 1.1, 0.9), "unclear"),
    ],
)
def test_an_odd_process_hides_nothing(saved_job, old, new, verdict, device):
    runs = (
        repeated(saved_job, name, *times, device=device)
        for name, times in zip("ab", (old, new), strict=True)
    )
    assert list(runner.compare(*runs)["verdict"]) == [verdict]


@pytest.mark.parametrize(("own", "verdict"), [(1.2, "slower"), (1.3, "slower"), (1, "unclear")])
def test_a_busier_host_is_not_a_slower_kernel(saved_job, own, verdict):
    old = repeated(saved_job, "a", 1, 1.01, 0.99, device="cpu", metrics={"own_s": 1e-5})
    new = repeated(saved_job, "b", 1.2, 1.21, 1.19, device="cpu", metrics={"own_s": 1e-5 * own})
    (pair,) = runner.compare(old, new).to_dict("records")
    assert (pair["verdict"], "quieter" in pair["why"]) == (verdict, verdict == "unclear")


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(("fastest_s", "verdict"), [(1e-5, "unclear"), (2.2e-5, "slower")])
def test_a_process_that_shared_its_core_is_unclear(saved_job, fastest_s, verdict, repeats):
    old = repeated(saved_job, "a", *[1] * repeats, device="cpu")
    samples = [fastest_s] * 4 + [2.3e-5] * 30
    new = repeated(saved_job, "b", *[1] * repeats, device="cpu", samples_s=samples)
    assert list(runner.compare(old, new)["verdict"]) == [verdict]


def test_an_unclear_row_says_what_would_settle_it(saved_job):
    old, new = repeated(saved_job, "a", 1, 1.08), repeated(saved_job, "b", 1.1, 1.2)
    (why,) = runner.compare(old, runner.load(new))["why"]
    count = int(re.fullmatch(r"repeats=(\d+) should settle it", why)[1])
    old, new = (
        repeated(saved_job, "c", *[1, 1.08] * count),
        repeated(saved_job, "d", *[1.1, 1.2] * count),
    )
    assert list(runner.compare(old, new)["verdict"]) == ["slower"]
    alone = saved_job("e", timed(1, device="cpu")), saved_job("f", timed(1.41, device="cpu"))
    assert list(runner.compare(*alone)["verdict"]) == ["unclear"]


@pytest.mark.parametrize("asked", ["", "auto cold burst"], ids=["inferred", "recorded"])
def test_two_methods_for_one_request_are_not_compared(saved_job, asked):
    looped = timed(1, device="cpu", timer="wall", cache="warm", flags=["warm: a 19 µs call"])
    single = timed(8, device="cpu", timer="wall")
    old = saved_job("a", looped, asked=asked, format=1)
    new = saved_job("b", single, asked=asked, format=1)
    (pair,) = runner.compare(old, new).to_dict("records")
    assert (pair["verdict"], pair["why"]) == ("not comparable", "the cache was warm, and is cold")
    mixed = saved_job("c", single, looped | {"repeat": 1}, single | {"repeat": 2}, format=1)
    row = runner.load(mixed).iloc[0]
    assert (row["max_s"] / row["min_s"], "mixed-methods" in row["flags"]) == (1, True)


@pytest.mark.parametrize(
    ("factor", "verdict"), [(0.85, "unclear"), (1.1, "slower"), (0.5, "faster")]
)
def test_an_old_cold_row_meets_a_new_one(saved_job, factor, verdict):
    old = saved_job("a", {"regime": "burst"}, format=1)
    new = saved_job("b", timed(factor, cold_method="new", regime="burst"), asked="auto cold burst")
    pairs = runner.compare(old, new)
    assert list(pairs["verdict"]) == [verdict]
    assert "written-flush before" in pairs.attrs["warnings"][0]


@pytest.mark.parametrize(
    ("old", "new", "doubt"),
    [
        ([{"impl": "b"}], [], "1 missing"),
        ([], [{"impl": "b", "status": "wrong"}], "1 newly failing"),
        ([{"impl": "b", "status": "skipped"}], [{"impl": "b", "status": "oom"}], "1 newly failing"),
        ([{"impl": "b"}], [{"impl": "b", "samples_s": [0.8e-5, 1e-5, 1.4e-5]}], "1 unclear"),
        ([{"impl": "b", "status": "oom"}], [{"impl": "b", "status": "oom"}, {"impl": "c"}], ""),
    ],
)
def test_a_strict_gate(saved_job, command, old, new, doubt):
    runs = saved_job("old", {}, *old), saved_job("new", {}, *new)
    strict = command("compare", *runs, "--strict")
    assert (command("compare", *runs).code, strict.code) == (0, bool(doubt))
    assert doubt in strict.err


def test_history_marks_the_steps(saved_job, command, tmp_path):
    for day, row in enumerate([timed(1), timed(1.01), {"status": "wrong"}, timed(1.2)], start=1):
        job = saved_job(f"runs/{9 - day}", row, label=f"v{day}")
        created = {
            "created": f"2026-01-0{day}T00:00:00+0000",
            "source": {"git_commit": str(day) * 40},
        }
        (job / "environment.json").write_text(json.dumps({"format": 1, **created}))
    shutil.copytree(job, tmp_path / "runs/copy")
    rows = json.loads(command("history", tmp_path / "runs", "--format", "json").out)
    assert [(row["label"], row["step"]) for row in rows] == [
        *(("v1", ""), ("v2", "same"), ("v3", "broken"), ("v4", "slower"))
    ]
    assert re.search(
        r"v4 +44444444 +12.0 µs +\+18.8% +slower", command("history", tmp_path / "runs").out
    )


def test_history_keeps_runs_under_load_apart_from_bursts(saved_job, command, tmp_path):
    for day, (time, regime) in enumerate([(1, "burst"), (1.2, "sustained"), (1, "burst")], start=1):
        job = saved_job(f"runs/{day}", timed(time) | {"regime": regime}, label=f"v{day}")
        created = {"format": 1, "created": f"2026-01-0{day}T00:00:00+0000"}
        (job / "environment.json").write_text(json.dumps(created))
    rows = json.loads(command("history", tmp_path / "runs", "--format", "json").out)
    found = [(row["label"], row["regime"], row["step"]) for row in rows]
    assert found == [("v1", "burst", ""), ("v3", "burst", "same"), ("v2", "sustained", "")]


def test_a_swept_key_named_methods_keeps_its_values(saved_job):
    old, new = (saved_job(name, {}, swept={"methods": "a"}) for name in ("old", "new"))
    assert list(runner.compare(old, new)["methods"]) == ["a"]
