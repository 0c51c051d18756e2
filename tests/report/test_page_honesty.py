"""The first screen never flatters: losses, doubts, and what can't be compared."""

import json

from tests.report.browsing import H100, Table, plots, press, steady, unfold
from tests.report.test_page_changes import dated


def headline(body):
    return body.locator(".cards").text_content()


def test_a_few_losses_among_many_wins_are_counted_and_marked(report, saved_job):
    losses = {4: 1.25, 11: 2.0, 29: 1.1}
    rows = [
        {"size": str(size), "impl": impl} | steady(1e-5 * factor)
        for size in range(1, 31)
        for impl, factor in (("base", 1), ("ours", losses.get(size, 0.5)))
    ]
    body = report(saved_job("job", *rows))
    assert "ours loses 3 of 30, at worst 0.50× as fast as base at 11." in headline(body)
    assert Table(body, "Standings").lines[0]["loses"] == "3 of 30"
    (plot,) = plots(body.locator("#fastest"))
    rings = plot["data"][0]["marker"]["line"]["width"]
    assert [size for size, ring in enumerate(rings, 1) if ring] == list(losses)
    assert "loses to a rival" in plot["legend"]
    table = Table(body, "w")
    table.filter("speed-up", "<1", leaves="3 of 60")
    assert table.column("speed-up") == ["▼ 0.80×", "▼ 0.50×", "▼ 0.91×"]


def test_a_gain_over_the_baseline_is_no_win_against_a_faster_rival(report, saved_job):
    times = {"base": 12e-6, "ours": 10e-6, "deepgemm": 8e-6}
    body = report(saved_job("job", *({"impl": i} | steady(time) for i, time in times.items())))
    assert "ours loses: it is 0.80× as fast as deepgemm, and 1.20× as fast as base" in headline(
        body
    )
    ours = Table(body, "w").lines[1]
    assert (ours["speed-up"], ours["vs best rival"]) == ("1.20×", "▼ 0.80× deepgemm")


def test_a_doubtful_row_is_listed_and_never_crowned(report, saved_job):
    unproven = {"impl": "odd", "status": "unproven", "reason": "Draw others."} | steady(1e-6)
    flagged = {"impl": "old", "flags": ["proves-nothing: all zeros"]} | steady(2e-6)
    body = report(
        saved_job("job", steady(1e-5), {"impl": "slow"} | steady(2e-5), unproven, flagged)
    )
    assert "base is fastest" in headline(body)
    assert "1 unproven: w odd.1 in doubt: w old." in body.locator(".card").first.text_content()
    assert Table(body, "Failed and skipped").column("reason") == [
        "Draw others.",
        "proves-nothing: all zeros",
    ]
    assert "▲" not in "".join(Table(body, "w").column("speed-up"))
    assert plots(body.locator("#fastest"))[0]["legend"][0] == "slow"


def test_a_warm_row_and_a_cold_one_are_not_comparable(report, saved_job, command):
    old = saved_job("old", steady(2e-5), asked="auto cold burst")
    new = saved_job("new", steady(1e-5) | {"cache": "warm"}, asked="auto warm burst")
    body = report(old, new)
    assert "1 not comparable.Not comparable: the cache was cold, and is warm." in headline(body)
    (line,) = Table(body, "Changes").lines
    assert (line["verdict"], "change" in line) == ("not comparable", False)
    done = command("compare", old, new)
    assert (done.code, "geomean" in done.out, "faster" in done.out) == (1, False, False)


def test_what_differs_stands_beside_the_verdicts(report, saved_job, tmp_path):
    assert "differ in source (kernel.py" in headline(report(H100 / "before", H100 / "after"))
    for day, torch in enumerate(["2.11", "2.11", "2.12"], 1):
        file = dated(saved_job(f"runs/{day}", steady(day * 1e-5)), day) / "environment.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"software": {"torch": torch}}))
    body = report(tmp_path / "runs")
    assert Table(body, "Changes").column("note") == ["", "other software (torch)"]
    assert "torch was 2.11, is 2.12" in unfold(body, "What else differs").text_content()


def test_shares_of_different_limits_say_so(report, saved_job):
    card = {"device_name": "NVIDIA H100 80GB HBM3", "flops": 1e10}
    rows = card | {"metrics": {"computes_in": "bf16"}} | steady(14e-6), card | {"impl": "ours"}
    job = saved_job("job", *rows)
    hardware = {"capability": "9.0", "sm_count": 132, "top_clock_mhz": 1980}
    (job / "environment.json").write_text(json.dumps({"format": 2, "hardware": hardware}))
    body = report(job)
    assert "67% of the bf16 compute limit, by base 512; 47% of the fp8 compute" in headline(body)
    assert "a higher share need not be faster" in headline(body)
    assert Table(body, "w").column("of limit") == ["67% in bf16", "47% in fp8"]


def test_kernels_that_outlast_their_call_are_explained(report, saved_job):
    def text(each_s):
        row = {"kernels": {"a": 1, "b": 1}, "kernel_times_s": {"a": each_s, "b": each_s}}
        return report(saved_job(f"job{each_s}", row)).locator("#time").text_content()

    assert "For base 512, the kernels add up to more than the call" in text(7e-6)
    assert "add up to more" not in text(4e-6)


def test_what_is_not_drawn_stretches_no_axis(report, saved_job, tmp_path):
    wide = {"samples_s": [1e-6, 1e-5, 9e-5] * 7}
    rows = [{"size": str(size)} | steady(1e-5 + size * 1e-8) for size in range(50)]
    section = report(saved_job("bars", *rows, wide)).locator("#fastest")
    assert plots(section)[0]["layout"]["yaxis"]["range"][1] < 1.2e-5
    for day in range(1, 9):
        dated(saved_job(f"runs/{day}", steady(1.0 if day == 1 else 1e-5)), day)
    shown = plots(report(tmp_path / "runs").locator("#fastest"))
    assert [plot["layout"]["xaxis"]["range"][1] < 2e-5 for plot in shown] == [True] * 6


def test_rivals_never_share_a_colour(report, saved_job):
    groups = {"a": ["ours", *"1234567"], "b": ["deepgemm"], "c": ["ours", "deepgemm"]}
    jobs = [
        saved_job(name, *({"workload": name, "impl": impl} for impl in impls))
        for name, impls in groups.items()
    ]
    marks = Table(report(*jobs), "c").node.locator(".mark").all()
    assert len({mark.evaluate("(each) => each.style.background") for mark in marks}) == 2


def test_the_viewer_starts_with_the_rows_own_baseline(report, saved_job):
    from PIL import Image

    rows = [
        {"size": size, "impl": impl, "artifacts": [f"artifacts/{size}{impl}.png"]}
        for size in ("8", "16")
        for impl in ("base", "ours", "mine")
    ]
    rows[-1] |= {"status": "wrong", "artifacts": ["artifacts/a.png", "artifacts/a-expected.png"]}
    job = saved_job("job", *rows)
    (job / "artifacts").mkdir(exist_ok=True)
    for row in rows:
        for file in row["artifacts"]:
            Image.new("RGB", (int(row["size"]), 4)).save(job / file)
    body = report(job)
    for place, against in {2: "base 8", 4: "base 16", 5: "what mine 16 should be"}.items():
        body.locator("#images figure > button").nth(place).click()
        viewer = body.locator("dialog[open]")
        first, second = viewer.locator(".labels span").all_text_contents()
        assert first.startswith(f"{rows[place]['impl']} {rows[place]['size']}")
        assert second.startswith(against)
        press(viewer, "1:1")
        assert viewer.locator("img").first.bounding_box()["width"] == int(rows[place]["size"])
        press(viewer, "Close")
