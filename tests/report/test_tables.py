import csv
import io
import json
import math

import pytest

import runner
from runner.report import units
from runner.store.records import PlannedCase

HOSTILE = ["<script>alert(1)</script>", "=1+1", "[red]x[/red]", "a|b", "\x1b[2Jc\nd", ":smile:"]


def test_statistics_rate_and_speedup(saved_job):
    samples = [n * 1e-6 for n in range(1, 102)]
    job = saved_job(
        "run",
        {"samples_s": samples, "flops": 51e6},
        {"impl": "fast", "samples_s": [s / 2 for s in samples], "bytes": 51e3},
        {"impl": "cheat", "samples_s": [1e-9], "status": "wrong", "flops": 51e6},
    )
    base, fast, cheat = runner.load(job).to_dict("records")
    expected = {"median_s": 51, "mean_s": 51, "min_s": 1, "max_s": 101, "p90_s": 91, "p99_s": 100}
    assert {name: round(base[name] * 1e6) for name in expected} == expected
    assert (round(base["ci_low_s"] * 1e6), round(base["ci_high_s"] * 1e6)) == (41, 61)
    assert (base["rate"], base["unit"], fast["rate"], fast["unit"]) == (
        *(pytest.approx(1), "TFLOPS", pytest.approx(2), "GB/s"),
    )
    assert fast["speedup_low"] < fast["speedup"] == 2 < fast["speedup_high"]
    assert all(math.isnan(cheat[name]) for name in ("speedup", "median_s", "rate"))


def test_without_its_baseline_a_row_has_no_speedup(saved_job):
    frame = runner.load(saved_job("run", {"status": "crashed"}, {"impl": "other"}))
    assert frame["speedup"].isna().all()


@pytest.mark.parametrize("first", ["ok", "skipped"])
def test_a_tuned_baseline_counts_with_its_best_params(saved_job, command, first):
    rows = [
        {"params": '{"B": 8}', "samples_s": [4.0] * 20, "status": first},
        {"params": '{"B": 1}', "samples_s": [2.0] * 20},
        {"impl": "other", "samples_s": [1.0] * 20},
    ]
    job = saved_job("run", *(row | {"baseline": 'base{"B": 8}'} for row in rows), format=1)
    frame = runner.load(job)
    assert (list(frame["speedup"][1:]), set(frame["baseline"])) == ([1, 2], {'base{"B": 1}'})
    assert "baseline" in command("summary", job, "--best").out
    pivot = command("summary", job, "--best", "--pivot", "--format", "csv").out
    assert pivot.split() == ["size,base,other", "512,2.0,1.0"]
    assert "params" in command("summary", job, "--pivot", "--format", "csv").out


@pytest.mark.parametrize(
    ("workload", "reference"), [("kernelbench", "model"), ("definition", "reference")]
)
def test_fast_p_refers_to_the_suites_reference(saved_job, workload, reference):
    def shares(times):
        common = {"workload": workload, "baseline": "mine"}
        rows = [common | {"impl": impl, "samples_s": [time]} for impl, time in times.items()]
        cases = [PlannedCase("fp8", "512", "", list(times))]
        job = saved_job(str(len(times)), *rows, cases=cases, columns=["fast_p"], format=1)
        return [runner.load(job)[f"fast_{p}_pct"][0] for p in range(3)]

    assert shares({"mine": 1.0, reference: 1.5}) == [100, 100, 0]
    assert shares({"mine": 1.0}) == pytest.approx([100, math.nan, math.nan], nan_ok=True)


def test_repeats_merge_and_their_spread_sets_the_interval(saved_job):
    rows = [{"repeat": n, "samples_s": [time] * 20} for n, time in enumerate([1.0, 1.1, 1.2])]
    (row,) = runner.load(saved_job("run", *rows)).to_dict("records")
    assert (row["repeats"], row["samples"], row["median_s"]) == (3, 60, 1.1)
    assert row["ci_high_s"] / row["median_s"] == pytest.approx(1.254, abs=0.002)
    failed = saved_job("failed", rows[0], rows[1] | {"status": "wrong"})
    assert list(runner.load(failed)["status"]) == ["wrong"]


@pytest.mark.parametrize(
    ("column", "value", "text"),
    [
        ("median_s", 3.071e-6, "3.07 µs"),
        ("median_s", 0.7291, "729 ms"),
        ("peak_memory_bytes", 3 * 2**30, "3.00 GiB"),
        ("peak_pct", 91.26, "91.3%"),
        ("clock_mhz", 1980.0, "1980 MHz"),
        ("error", 0.00166, "1.7e-03"),
        ("load_s", math.nan, "–"),
    ],
)
def test_units(column, value, text):
    assert units.cell(column, value) == text


def test_the_table_is_plain_fits_and_shows_only_what_varies(saved_job, command, tmp_path):
    metrics = {f"a_long_metric_name_{n}": n for n in range(9)}
    for seed in (1, 2):
        row = {"metrics": metrics, "flags": ["noisy: " + "very " * 40]}
        saved_job(f"runs/{seed}", row, swept={"seed": seed}, columns=list(metrics))
    out = command("summary", tmp_path).out
    assert max(len(line) for line in out.splitlines() if "very" in line) <= 100
    assert "\x1b" not in out
    assert "swept: seed" in out
    assert out.splitlines()[2].split()[:3] == ["seed", "size", "impl"]
    assert out.count("fp8") == 1
    assert "a long metric name 8" in out
    assert list(runner.load(tmp_path)["seed"]) == [1, 2]


def test_labels_stay_text(saved_job, command):
    job = saved_job("run", *({"impl": name} for name in HOSTILE), swept={"@key": "+1"})
    table = command("summary", job).out
    assert all(name in table for name in HOSTILE if "\x1b" not in name)
    assert "\x1b" not in table
    markdown = command("summary", job, "--format", "markdown").out
    assert "<script>" not in markdown
    assert r"a\|b" in markdown
    for form, delimiter in (("csv", ","), ("tsv", "\t")):
        text = command("summary", job, "--format", form).out
        rows = list(csv.DictReader(io.StringIO(text), delimiter=delimiter))
        assert (rows[1]["impl"], rows[1]["'@key"]) == ("'=1+1", "'+1")
    exported = json.loads(command("summary", job, "--format", "json").out)
    assert [row["impl"] for row in exported] == HOSTILE


def test_filter_and_pivot(saved_job, command):
    rows = [{"size": size, "impl": impl} for size in ("64", "8") for impl in ("base", "b", "c")]
    rows[1] |= {"status": "skipped", "reason": "outside the profile"}
    job = saved_job("run", *rows)
    lines = command("summary", "--pivot", job, "--where", "impl!=c").out.splitlines()
    assert lines[2].split() == ["size", "base", "b"]
    assert lines[4].split() == ["64", "10.0", "µs", "–"]
    assert "outside the profile" in lines[-1]
    tsv = command("summary", job, "--pivot", "--format", "tsv", "--where", "impl=base,b").out
    assert tsv == "size\tbase\tb\n64\t1e-05\t\n8\t1e-05\t1e-05\n"
    assert "Did you mean 'impl'" in command("summary", job, "--where", "imp=b").err
    assert command("summary", job, "--where", "impl=none").code == 1


def test_one_sample_gives_a_speedup_without_an_interval(saved_job, command):
    job = saved_job("job", {"samples_s": [2.0]}, {"impl": "mine", "samples_s": [1.0]})
    assert runner.load(job)["speedup_low"].isna().all()
    table = command("summary", job).out
    assert "2.00×" in table
    assert "±" not in table


def test_each_column_says_how_repeats_are_combined(saved_job):
    import runner

    rows = [
        {
            "repeat": n,
            "error": error,
            "metrics": {"peak_pct": pct, "verified_calls": 2, "plan": "a"},
        }
        for n, (error, pct) in enumerate([(1e-3, 10.0), (3e-3, 91.0), (2e-3, 90.0)])
    ]
    row = runner.load(saved_job("job", *rows)).iloc[0]
    assert list(row[["error", "peak_pct", "verified_calls", "plan"]]) == [3e-3, 90.0, 6, "a"]


@pytest.mark.parametrize(
    ("other", "ending"),
    [("22 µs", ", and 1 more)"), ("429 µs", "; for 1 more, the details differ)")],
)
def test_a_note_lends_no_figures_to_other_rows(saved_job, command, other, ending):
    rows = {"flags": ["gaps: 22 µs"]}, {"impl": "b", "flags": [f"gaps: {other}"]}
    assert f"gaps: 22 µs (512 base{ending}" in command("summary", saved_job("a", *rows)).out


def test_a_report_holds_no_path_of_an_unfinished_run(saved_job, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("report", saved_job("a", {}).name, saved_job("b").name, "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ("b is unfinished" in page, str(tmp_path) in page) == (True, False)


def test_a_flag_of_some_repeats_says_so(saved_job):
    flags = [["noisy: ±3%", "drifting: +5%"], ["noisy: ±9%"], []]
    rows = (
        {"repeat": n, "flags": [*own, "unchecked: no reference"]} for n, own in enumerate(flags)
    )
    assert runner.load(saved_job("job", *rows))["flags"][0].split(" | ") == [
        "noisy: in 2 of 3 processes; in one, ±3%",
        "drifting: in 1 of 3 processes, +5%",
        "unchecked: no reference",
    ]


def test_a_long_kernel_name_stays_beside_its_time(saved_job, command):
    times = {"cudnn_" + "long_" * 30: 3e-5, "short": 1e-5}
    job = saved_job("job", {"kernels": dict.fromkeys(times, 1), "kernel_times_s": times})
    lines = command("summary", job, "--kernels").out.splitlines()
    assert [("75%" in line, "25%" in line) for line in lines if "cudnn_" in line] == [(True, False)]
    assert max(map(len, lines)) <= 100
