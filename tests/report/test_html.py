"""The page as a whole: every workload, every width, any size, and any text."""

import json

import pytest
from PIL import Image

import runner
from runner.report import units
from runner.store.records import PlannedCase
from tests.report.browsing import (
    CPU,
    FIXTURES,
    FORMAT_1,
    H100,
    Table,
    drawn,
    plots,
    press,
    steady,
    unfold,
)

EVERYTHING = (FORMAT_1, *sorted(FIXTURES.glob("report/*/*")))


@pytest.mark.filterwarnings("ignore:.*is unfinished")
def test_every_saved_row_shows_its_time(report):
    body, frame = report(*EVERYTHING, width=1440), runner.load(*EVERYTHING)
    assert body.locator("#fastest h3").count() == frame["workload"].nunique()
    for workload, rows in frame.groupby("workload"):
        times = [
            (row.impl, units.seconds(row.median_s) if row.status == "ok" else row.status)
            for row in rows.itertuples()
        ]
        lines = Table(body, workload).lines
        assert len(lines) >= min(len(times), 16)
        assert {(line["impl"], line["time"]) for line in lines} <= set(times)
        if rows["kernels"].any():
            press(body.locator("#time"), workload)
            assert set(Table(body, "Kernels").column("impl")) <= set(rows["impl"])


def in_sight(node):
    """Without scrolling sideways."""
    box = node.bounding_box()
    return box["x"] + box["width"] <= node.page.viewport_size["width"]


@pytest.mark.parametrize("width", [1280, 700, 390])
def test_the_answers_are_in_sight_at_any_width(report, width):
    body = report(H100 / "before", H100 / "after", H100 / "nvfp4_pack", CPU / "layers", width=width)
    for name, title in (("Changes", "change"), ("Limits", "of limit"), ("Kernels", "time")):
        assert in_sight(Table(body, name).node.get_by_text(title, exact=True)), name
    for workload in body.locator("#fastest h3").all_text_contents():
        assert in_sight(Table(body, workload).node.get_by_text("time", exact=True)), workload
    for plot in plots(body.locator("#limit")):
        low, high = plot["layout"]["xaxis"]["range"]
        assert high - low < 8
    box = drawn(unfold(body, "Spread of the samples")).locator(".scale").first
    assert in_sight(box)
    assert box.bounding_box()["width"] > 150
    assert body.evaluate("() => document.documentElement.scrollWidth") <= width
    menu = body.locator("nav")
    for link in menu.locator("a").all():
        link.click()
        heading = body.locator(f"{link.get_attribute('href')} h2").bounding_box()
        assert menu.bounding_box()["height"] <= heading["y"] < 900


def test_a_table_follows_its_window(report):
    table = Table(report(H100 / "fp8_gemm"), "fp8_gemm")
    assert list(table.lines[0])[:4] == ["run", "size", "impl", "time"]
    table.node.page.set_viewport_size({"width": 390, "height": 900})
    table.node.locator(".cell.merged").first.wait_for()
    assert table.lines[0]["row"] == "fp8_gemm 512x512x512 cublas"


def test_ten_thousand_rows_open_sort_and_filter(report, saved_job):
    rows = (
        {"size": str(size), "impl": f"impl{n}", "baseline": "impl0"}
        | steady(1e-6 * (size + n / 10), 3)
        for size in range(1, 1001)
        for n in range(10)
    )
    body = report(saved_job("job", *rows))
    table = Table(body, "w")
    assert len(table.lines) < 100
    table.sort("time")
    table.sort("time")
    assert (table.lines[0]["size"], table.lines[0]["impl"]) == ("1000", "impl9")
    table.filter("size", "512", leaves="10 of 10,000")
    assert set(table.column("size")) == {"512"}


def test_runs_with_little_to_show(report, saved_job):
    assert Table(report(saved_job("one", {})), "w").column("time") == ["10.0 µs"]
    died = {"status": "crashed", "reason": "It died.", "samples_s": []}
    body = report(saved_job("failed", died))
    assert Table(body, "Failed and skipped").column("reason") == ["It died."]
    assert "1 crashed: w base." in body.locator(".cards").text_content()
    assert "empty is unfinished" in report(saved_job("empty")).locator("header").text_content()


def test_users_text_stays_text(report, saved_job):
    text = "</script><!--<img src=x id=planted><b>%{x}&amp;"
    row = dict.fromkeys(["impl", "workload", "case", "device_name", "size", "precision"], text)
    row |= {"baseline": text, "flags": [text], "flops": 1.0, "bytes": 1.0, "regime": "sustained"}
    row |= {"kernels": {text: 1}, "kernel_times_s": {text: 1e-6}, "stages_s": {text: [1e-6]}}
    row |= {"metrics": {text: text, "counted_kernel": text}}
    tuned = [row | {"impl": f"{text}2", "params": json.dumps({text: n * text})} for n in (1, 2)]
    failed = row | {"size": "2", "status": "error", "reason": text}
    plan = {"label": text, "columns": [text], "swept": {text: text}}
    slower = row | steady(2e-5)
    body = report(saved_job("a", row, *tuned, **plan), saved_job("b", slower, failed, **plan))
    for summary in body.locator("summary").all():
        summary.click()
    assert drawn(body).locator(".ytick").first.text_content().startswith(text[:20])
    line = Table(body, text).lines[0]
    assert line[text] == text
    body.locator("#fastest .point").first.hover(force=True)
    assert text in body.locator(".tip:visible").text_content()
    assert text in drawn(Table(body, text).open(0)).locator("h2").text_content()
    assert body.locator("#planted, img, .plot b").count() == 0


def test_odd_metrics_break_nothing(report, saved_job):
    names = ("clock_mhz", "copy_pct", "tensor_pct", "psnr_db", "count", "total_s", "own")
    rows = [
        {"impl": f"impl{n}", "bytes": 1e6, "metrics": dict.fromkeys(names, value)}
        for n, value in enumerate(["\ud800", float("inf"), float("nan"), [1], {"a": 1}, True, -1])
    ]
    body = drawn(report(saved_job("job", {}, *rows, columns=list(names))))
    assert Table(body, "w").column("own") == ["–", "", "inf", "–", "[1]", "{'a': 1}", "True", "-1"]


def test_the_page_holds_none_of_its_authors_folders(command, saved_job, tmp_path):
    unfinished = [PlannedCase("fp8", "512", "", ["base", "other"])]
    failed = {"status": "error", "reason": f"{tmp_path}/k.py, line 1"}
    job = saved_job("my runs/first", failed | {"artifacts": ["artifacts/a.png"]}, cases=unfinished)
    (job / "config.yaml").write_text(f"mine: {tmp_path}/k.py:f\n")
    with (job / "results.jsonl").open("a") as results:
        results.write("{torn")
    command("report", job.parent, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert tmp_path.name not in page
    for text in ("my runs/first is unfinished", "is torn", "/k.py, line 1", "/k.py:f"):
        assert text in page


def test_swept_paths_lose_their_folders_and_stay_apart(report, saved_job, tmp_path):
    for job, folder in enumerate(["old", "new"]):
        path = f"/home/private/{folder}/k.py"
        tuned = ({"impl": "t", "params": json.dumps({"file": f"{path}{n}"})} for n in (1, 2))
        failed = {"impl": "x", "status": "error", "reason": f"see file://{path}"}
        saved_job(f"run/{job}", {}, *tuned, failed, job=job, swept={"code": path})
    (tmp_path / "run/sweep.json").write_text('{"format": 1, "jobs": 2}')
    body = report(tmp_path / "run", saved_job("other", steady(2e-5)))
    assert set(Table(body, "w").column("code")) == {"…/old/k.py", "…/new/k.py", "–"}
    assert "/home/private" not in (tmp_path / "report.html").read_text()


def test_images_enlarge_compare_and_admit_random_weights(report):
    body = report(CPU / "diffusion")
    captions = body.locator("#images figcaption").all_text_contents()
    assert [caption.split()[0] for caption in captions] == ["bf16_eager", "fp8_eager"]
    assert all("Random weights" in caption for caption in captions)
    small = body.locator("#images img").first
    small.click()
    viewer = body.locator("dialog[open]")
    press(viewer, "Alone")
    assert viewer.locator("img").bounding_box()["width"] > 1.4 * small.bounding_box()["width"]
    assert "Random weights" in viewer.text_content()
    press(viewer, "Wipe")
    viewer.locator("input").fill("25")
    upper = viewer.locator("img").last
    assert upper.get_attribute("alt").startswith("fp8_eager")
    assert "25%" in upper.evaluate("(image) => getComputedStyle(image).clipPath")


def test_only_the_jobs_own_images_are_embedded(report, saved_job, tmp_path):
    job = saved_job("job", {"artifacts": ["artifacts/made.png", "../private.png"]})
    for file in (job / "artifacts" / "made.png", tmp_path / "private.png"):
        Image.new("RGB", (4, 4)).save(file)
    body = report(job)
    assert body.locator("img").count() == 1
    assert "Random" not in body.locator("#images").text_content()
