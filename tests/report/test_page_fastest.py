"""Which is fastest: the tables, the plots, and what they may claim."""

import json

import runner
from runner.report import units
from runner.store.records import PlannedCase
from tests.report.browsing import CPU, FORMAT_1, H100, Table, drawn, plots, press, steady, unfold


def test_tables_sort_by_value_and_filter_by_column(report, saved_job):
    times = {"512x512x512": 9e-4, "3072x5120x2560": 1.1e-3, "16x512x64": 2e-5}
    rows = [{"size": size} | steady(time_s) for size, time_s in times.items()]
    rows += [{"size": "64x64x64", "impl": "fp8", "status": "oom"}]
    rows += [{"size": "64x64x64", "impl": "fp8_fast"} | steady(1.5)]
    table = Table(report(saved_job("job", *rows)), "w")
    table.sort("time")
    assert table.column("time") == ["20.0 µs", "901 µs", "1.10 ms", "1.50 s", "oom"]
    table.sort("time")
    assert table.column("time") == ["1.50 s", "1.10 ms", "901 µs", "20.0 µs", "oom"]
    table.sort("size")
    assert table.column("size")[2:] == ["16x512x64", "512x512x512", "3072x5120x2560"]
    for column, query, left in [
        ("size", "512", ["16x512x64", "512x512x512"]),
        ("size", "16, 3072", ["16x512x64", "3072x5120x2560"]),
        ("size", "512 !64", ["512x512x512"]),
        ("impl", "=fp8", ["64x64x64"]),
        ("impl", "FP", ["64x64x64"] * 2),
        ("time", "> 30 us <1ms", ["512x512x512"]),
        ("size", "51(", []),
    ]:
        table.filter(column, query, leaves=f"{len(left)} of 5")
        assert table.column("size") == left
        assert ("No row matches" in table.node.text_content()) == (not left)
        press(table.node, "Clear filters")


def test_a_loss_does_not_look_like_a_win(report, saved_job):
    rows = [{"impl": "slow"} | steady(2e-5), {"impl": "quick"} | steady(5e-6)]
    rows += [{"impl": "unsure", "samples_s": [0.8e-5, 1.3e-5] * 10}]
    body = report(saved_job("job", steady(1e-5), *rows))
    table = Table(body, "w")
    assert table.column("speed-up") == ["baseline", "▼ 0.50×", "▲ 2.00×", "0.95×"]
    colours = {
        table.node.get_by_text(text).first.evaluate("(cell) => getComputedStyle(cell).color")
        for text in ("0.50×", "2.00×", "0.95×")
    }
    assert len(colours) == 3
    assert (
        "quick is fastest. quick is 2.00× as fast as base." in body.locator(".cards").text_content()
    )


def test_no_view_marks_what_is_within_its_interval(report, saved_job):
    wide = {"samples_s": [0.5e-5, 1e-5, 2e-5] * 3 + [0.5e-5, 2e-5]}
    mine = {"impl": "mine"} | steady(0.9e-5)
    rows = [row | {"size": size} for size in "12" for row in (wide, mine)]
    cases = [PlannedCase("fp8", size, "", ["base", "mine"]) for size in "12"]
    body = report(saved_job("job", *rows, cases=cases, counts={"1": 1, "2": 3}))
    assert Table(body, "w").column("speed-up")[1] == "1.11×"
    assert Table(body, "Totals").column("speed-up")[1] == "1.11×"
    standing = Table(body, "Standings").lines[0]
    assert [standing[name] for name in ("geomean", "worst", "best")] == ["1.11×"] * 3
    (plot,) = plots(body.locator("#fastest"))
    low, high = plot["layout"]["xaxis"]["range"]
    assert low < 0.6 < 2 < high


def test_a_few_samples_are_judged_by_their_range(report, saved_job):
    rows = {"base": [1e-5, 1.4e-5], "near": [1.1e-5, 1.6e-5], "far": [5e-5, 5.1e-5]}
    body = report(saved_job("job", *({"impl": i, "samples_s": s} for i, s in rows.items())))
    assert Table(body, "w").column("speed-up") == ["baseline", "0.89×", "▼ 0.24×"]
    assert "Too close to call" in body.locator(".cards").text_content()


def test_opening_a_row_keeps_the_tables_filter(report):
    table = Table(report(H100 / "before", H100 / "after", width=390), "gemm")
    table.filter("row", "mine", leaves=f"{len(table.lines) // 2} of")
    left = table.lines
    press(drawn(table.open(0)), "Close")
    assert table.lines == left


def test_tuning_sorts_its_values_and_explains_lucky_points(report, saved_job):
    times = {64: 2e-5, 8: 1e-5, 32: 3e-5}
    rows = [
        {"params": json.dumps({"n": n}), "remeasured": n == 64} | steady(times[n]) for n in times
    ]
    section = report(saved_job("job", *rows)).locator("#fastest")
    assert "n=64, at 20.0 µs" in section.text_content()
    assert "Points below the line had one quick measurement" in section.text_content()
    assert plots(section)[-1]["layout"]["xaxis"]["ticktext"] == ["8", "32", "64"]


def test_many_series_get_small_plots_and_keep_their_marks(report, saved_job, tmp_path):
    impls = ["base", *(f"an_implementation_with_a_long_name_{n}" for n in range(8))]
    for job, cache in enumerate(["cold", "warm"]):
        ordered = impls[:: 1 - 2 * job]
        rows = ({"impl": i, "cache": cache} | steady(1.2345e-5) for i in ordered)
        saved_job(f"run/{job}", *rows, job=job, swept={"cache": cache})
    (tmp_path / "run/sweep.json").write_text('{"format": 1, "jobs": 2}')
    section = report(tmp_path / "run").locator("#fastest")
    press(section, "Time")
    marks = {impl: set() for impl in impls}
    for plot in plots(section):
        assert len({trace["marker"]["color"] for trace in plot["data"]}) == len(plot["data"]) <= 6
        for impl, trace in zip(plot["legend"], plot["data"], strict=True):
            marks[impl].add((trace["marker"]["color"], trace["marker"]["symbol"]))
    assert [len(each) for each in marks.values()] == [1] * 9
    assert len(set.union(*marks.values())) == 9
    point = section.locator(".point").nth(1)
    point.hover(force=True)
    tip = section.locator(".tip:visible").inner_text().splitlines()
    assert tip == [f"w {impls[1]} 512 cache=cold", "12.4 µs", "run run"]
    point.click(force=True)
    assert section.page.locator("dialog h2").text_content() == tip[0]


def test_a_line_passes_no_size_that_was_not_measured(report, saved_job):
    rows = [{"size": str(n), "impl": impl} for n in range(1, 16) for impl in ("base", "mine")]
    rows[2 * 7 + 1] |= {"status": "oom"}
    section = report(saved_job("full", *rows), saved_job("sparse", rows[2], rows[8])).locator(
        "#fastest"
    )
    press(section, "Time")
    full, sparse = plots(section)
    assert full["data"][1]["x"] == [*range(7), None, *range(8, 15)]
    assert sparse["layout"]["yaxis"]["ticktext"] == ["2", "5"]
    assert "lines" not in sparse["data"][0]["mode"]


def test_tuning_totals_and_modes_have_their_views(report):
    frame = runner.load(CPU / "layers")
    totals = frame.groupby("impl", sort=False)["total_s"].first()
    body = report(CPU / "layers", CPU / "modes")
    lines = Table(body, "Totals").lines
    assert [line["total"] for line in lines] == list(map(units.seconds, totals))
    assert lines[1]["speed-up"] == f"▼ {totals['torch'] / totals['mine']:.2f}×"

    tuned = frame[(frame["impl"] == "mine") & (frame["size"] == "64x192x64")]
    best = json.loads(tuned.sort_values("median_s")["params"].iloc[0])
    assert f"Best of 3 combinations: rows={best['rows']}," in body.text_content()
    (plot,) = [plot for plot in plots(body.locator("#fastest")) if plot["title"] == "Time by rows"]
    assert plot["layout"]["xaxis"]["ticktext"] == ["8", "32", "64"]
    assert plot["data"][0]["y"] == list(tuned["median_s"])

    times = runner.load(CPU / "modes").query("size == '256x256x256'").set_index("mode")["median_s"]
    line = Table(body, "Modes").lines[1]
    assert {mode: line[mode] for mode in times.index} == times.map(units.seconds).to_dict()


def test_a_problem_set_has_its_shares(report):
    lines = Table(report(CPU / "kernelbench"), "Totals").lines
    assert [(line["ok"], line["right"]) for line in lines] == [
        ("3 of 3", "100%"),
        ("2 of 3", "66.7%"),
    ]


def test_a_row_shows_its_own_figures_only(report):
    body = report(FORMAT_1)
    table = Table(body, "fp8_gemm")
    flags = runner.load(FORMAT_1).query("workload == 'fp8_gemm'")["flags"].iloc[:2].tolist()
    assert flags[0] != flags[1]
    for line, flag in enumerate(flags):
        details = table.open(line)
        assert details.locator("p.unsure").all_text_contents() == [flag]
        press(details, "Close")


def test_two_samples_have_no_interval(report, command):
    assert "±" not in command("summary", CPU / "diffusion").out
    body = report(CPU / "diffusion")
    table = Table(body, "diffusion")
    assert "time ±" not in table.lines[0]
    assert plots(body.locator("#fastest"))[0]["data"][0]["error_x"]["array"] == [None]
    assert "±" not in table.open(1).locator(".answer").text_content()


def test_rivals_that_took_turns_share_one_recording(report):
    fold = unfold(report(H100 / "before", H100 / "sustained"), "Clock and power")
    fold.get_by_text("Show more plots").click()
    power = {plot["title"]: plot for plot in plots(fold)}
    assert power["Power: 4096x4096x4096 · burst · before"]["legend"] == ["cublas, mine in turn"]
    sustained = power["Power: 4096x4096x4096 · sustained · sustained"]
    assert sustained["legend"] == ["cublas", "mine"]
    (results,) = H100.glob("sustained/*/results.jsonl")
    recorded = [json.loads(row)["telemetry"]["power_w"] for row in results.read_text().splitlines()]
    assert [trace["y"] for trace in sustained["data"]] == recorded
