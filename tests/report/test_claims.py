"""Every view obeys one rule for what a row may claim, and none reads its own text back."""

import json

import pytest

import runner
from runner.store.records import PlannedCase

UNPROVEN = {"impl": "odd", "status": "unproven", "reason": "Draw others.", "samples_s": [1e-6] * 20}


def test_an_unproven_row_has_its_time_and_nothing_else(saved_job, command, tmp_path):
    row = UNPROVEN | {"flops": 1e9, "metrics": {"peak_pct": 900.0}}
    cases = [PlannedCase("fp8", "512", "", ["base", "odd"])]
    job = saved_job("run", {}, row, cases=cases, counts={"512": 2}, columns=["fast_p"])
    odd = runner.load(job).iloc[1]
    assert (odd["median_s"], odd["ok_cases"], odd["fast_0_pct"]) == (1e-6, 0, 0)
    assert odd.reindex(["speedup", "rate", "total_s", "peak_pct"]).isna().all()
    assert "unproven: Draw others." in command("summary", job).out
    assert command("summary", job, "--pivot", "--format", "csv").out.split()[1] == "512,1e-05,"
    command("report", job, "-o", tmp_path / "page.html")
    assert "No rival is ranked beside base" in (tmp_path / "page.html").read_text()
    was_ok = saved_job("old", {}, {"impl": "odd"})
    assert list(runner.compare(was_ok, job)["verdict"]) == ["same", "broken"]


def test_unproven_params_are_never_the_best(saved_job, command):
    rows = UNPROVEN | {"params": '{"B": 1}'}, {"impl": "odd", "params": '{"B": 2}'}
    best = json.loads(command("summary", saved_job("a", *rows), "--best", "--format", "json").out)
    assert [row["params"] for row in best] == ['{"B": 2}']


def test_braces_in_a_name_are_no_params(saved_job, command):
    rows = ({"impl": name, "baseline": "tile{64}"} for name in ("tile{64}", "tile{128}"))
    job = saved_job("run", *rows)
    assert list(runner.load(job)["speedup"]) == [1, 1]
    assert "params" not in command("summary", job).out


def test_history_passes_on_every_warning(saved_job, command, tmp_path):
    cases = [PlannedCase("fp8", size, "", ["base"]) for size in ("512", "1024")]
    saved_job("No step from here", {}, cases=cases)
    saved_job("other", {"samples_s": [2e-5] * 20})
    warnings = command("history", tmp_path).err
    assert "is unfinished" in warnings and "their order is unknown" in warnings


def test_a_workloads_name_decides_nothing(saved_job):
    rows = [{"impl": "base"}, {"impl": "model", "samples_s": [1.0]}]
    cases = [PlannedCase("fp8", "512", "", ["base", "model"])]
    named = (row | {"workload": "kernelbench"} for row in rows)
    job = saved_job("run", *named, cases=cases, columns=["fast_p"])
    assert runner.load(job)["fast_1_pct"][0] == 0


def test_each_count_of_tokens_has_its_own_total(saved_job, command):
    times = {"1x8x8": 1.0, "64x8x8": 5.0}
    job = saved_job(
        "run",
        *({"size": size, "samples_s": [time]} for size, time in times.items()),
        cases=[PlannedCase("fp8", size, "", ["base"]) for size in times],
        axes=["M", "N", "K"],
        counts={"1x8x8": 4, "64x8x8": 2},
        counts_by_tokens={"1": {"1x8x8": 3}, "64": {"64x8x8": 2, "1x8x8": 1}},
    )
    lines = [line.split() for line in command("summary", job).out.splitlines()]
    assert [(line[0], line[5]) for line in lines if "of" in line[3:4]] == [
        ("1", "3.00"),
        ("64", "11.0"),
    ]
    (row,) = json.loads(command("summary", job, "--where", "M=1", "--format", "json").out)
    assert (row["size"], row["tokens"], row["total_s"]) == ("1x8x8", 1, 3)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_row_has_one_time(saved_job, repeats):
    def run(name, time):
        row = {"device": "cpu", "samples_s": [time] * 20, "metrics": {"own_s": 3e-3}}
        return saved_job(name, *(row | {"repeat": n} for n in range(repeats)))

    (pair,) = runner.compare(run("a", 7e-3), run("b", 15e-3)).to_dict("records")
    assert (pair["old_s"], pair["new_s"], pair["verdict"]) == (7e-3, 15e-3, "unclear")


@pytest.mark.parametrize("width", [70, 140])
def test_a_table_stays_one_table_at_the_terminals_width(saved_job, command, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    metrics = {f"metric_number_{n}": n for n in range(4)}
    rows = [
        {"metrics": metrics, "error": 0.1, "flags": ["launch-bound: why"], "impl": i} for i in "ab"
    ]
    rows[1]["flags"] = [*rows[1]["flags"], "noisy: why"]
    lines = command(
        "summary", saved_job("run", *rows, columns=["error", *metrics])
    ).out.splitlines()
    (headings,) = (line for line in lines if line.startswith("size"))
    assert max(map(len, lines)) <= width
    assert (headings.count("error"), "notes" in headings) == (1, True)
    assert ("metric number 3" in headings) == (width == 140)
    assert sum("launch-bound" in line for line in lines) == 1
