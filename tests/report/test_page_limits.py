"""How far a row is from its limit."""

import json

import pytest

import runner
from tests.report.browsing import FORMAT_1, H100, Table, plots

H100_SXM = {"capability": "9.0", "sm_count": 132, "top_clock_mhz": 1980, "l2_bytes": 50 * 2**20}


@pytest.fixture
def on_card(saved_job):
    """A job of rows that take 10 µs each, by their names."""

    def write(name, hardware, rows):
        job = saved_job("job", *({"impl": i, "device_name": name} | row for i, row in rows.items()))
        (job / "environment.json").write_text(json.dumps({"format": 1, "hardware": hardware}))
        return job

    return write


def test_a_sustained_rows_share_is_the_one_that_it_recorded(report):
    recorded = runner.load(FORMAT_1).query("workload == 'peak'")
    shares = [f"{row.peak_pct:.0f}% in {row.precision}" for row in recorded.itertuples()]
    shares[-1] = shares[-1].removesuffix(" in bytes")
    assert Table(report(FORMAT_1), "peak").column("of limit") == shares


def test_a_burst_has_a_limit_without_a_peak_run_or_bytes(report):
    body = report(next(FORMAT_1.glob("*fp8_gemm*")))
    best = Table(body, "Limits").lines[0]
    # 132 SMs, of 8192 operations a clock, at 1980 MHz
    assert (best["reached"], best["limit"], best["of limit"]) == (
        "1491 TFLOPS",
        "2141 TFLOPS",
        "70%",
    )
    (plot,) = plots(body.locator("#limit"))
    assert sum(len(trace["y"]) for trace in plot["data"]) == 4
    assert plot["layout"]["shapes"][0]["y0"] == pytest.approx(2141, abs=1)


def test_no_real_row_is_over_its_limit(report):
    body = report(H100)
    lines = Table(body, "Limits").lines
    assert all(0 < float(line["of limit"].removesuffix("%")) < 100 for line in lines)
    bounds = {(line["workload"], line["size"]): line["bound by"] for line in lines}
    assert bounds["fp8_gemm", "4096x4096x4096"] == "fp8 compute"
    assert bounds["fp8_gemm", "16x4096x4096"] == bounds["nvfp4_pack", "4096x4096"] == "memory"
    drawn = sum(len(each["y"]) for plot in plots(body.locator("#limit")) for each in plot["data"])
    assert drawn == len(lines) == 28


def test_sustained_rivals_share_a_plot_despite_their_clocks(report):
    body = report(H100 / "sustained")
    (plot,) = plots(body.locator("#limit"))
    assert plot["legend"] == ["cublas", "mine", "the limit at each row's own clock"]
    recorded = runner.load(H100 / "sustained")["peak_pct"]
    assert [trace["y"][0] for trace in plot["data"]] == pytest.approx(list(recorded))


def test_each_row_gets_the_limit_that_applies_to_it(report, on_card):
    rows = {
        "computes": {"flops": 10.705e9, "bytes": 1e6},
        "half_rate": {"flops": 2.676e9, "bytes": 1e6, "precision": "bf16"},
        "finer": {"flops": 8.029e9, "metrics": {"computes_in": "bf16"}},
        "mixes": {"flops": 2.141e9, "metrics": {"computes_in": "int8+fp8"}},
        "streams": {"flops": 1e9, "bytes": 26.8e6},
        "copies": {"bytes": 13.4e6},
        "cached": {"bytes": 40e6, "cache": "warm"},
        "skips": {"flops": 42.82e9},
        "emulates": {"flops": 1e9, "emulated": True},
        "uncounted": {},
    }
    body = report(on_card("NVIDIA H100 80GB HBM3", H100_SXM, rows))
    lines = {line["impl"]: line for line in Table(body, "Limits").lines}
    assert {impl: (line["of limit"], line["bound by"]) for impl, line in lines.items()} == {
        "computes": ("50%", "fp8 compute"),
        "half_rate": ("25%", "bf16 compute"),
        "finer": ("75%", "bf16 compute"),
        "mixes": ("10%", "int8+fp8 compute"),
        "streams": ("80%", "memory"),
        "copies": ("40%", "memory"),
        "skips": ("200%", "fp8 compute"),
        **dict.fromkeys(["cached", "emulates", "uncounted"], ("–", "")),
    }
    assert "over the limit" in lines["skips"]["basis"]
    legends = {name for plot in plots(body.locator("#limit")) for name in plot["legend"]}
    left_out = " ".join(body.get_by_text("Not drawn").all_text_contents())
    for impl, line in lines.items():
        assert (impl in legends) == (impl not in left_out) == (line["of limit"] != "–")


def test_an_unknown_card_is_held_only_to_what_was_measured(report, on_card):
    rows = {
        "burst": {"flops": 2e9, "regime": "burst"},
        "steady": {"flops": 1e9, "regime": "sustained"},
        "copies": {"bytes": 1e7, "metrics": {"copy_pct": 80.0}},
    }
    body = report(on_card("NVIDIA H20", H100_SXM, rows))
    lines = Table(body, "Limits").lines
    assert [line["of limit"] for line in lines] == ["80%", "–", "–"]
    assert (lines[0]["limit"], lines[0]["basis"]) == ("1250 GB/s", "of a large copy")
    burst = plots(body.locator("#limit"))[0]
    assert burst["legend"] == ["burst", "100 TFLOPS, sustained here, which a burst can pass"]
