"""What changed, and which run a row is from."""

import json
import shlex
import shutil
from datetime import datetime
from pathlib import Path

import pytest

import runner
from runner.report.page.runs import gather_runs
from runner.report.results import read_jobs
from tests.report.browsing import FORMAT_1, H100, Table, plots, steady, unfold


def dated(job, day):
    created = {"format": 1, "created": f"2026-01-{day:02}T10:00:00+0000"}
    (job / "environment.json").write_text(json.dumps(created))
    return job


def test_a_real_slow_down_is_marked_as_compare_marks_it(report):
    runs = H100 / "before", H100 / "after"
    body, pairs = report(*runs), runner.compare(*runs)
    lines = Table(body, "Changes").lines
    assert {(line["size"], line["impl"]): line["verdict"] for line in lines} == (
        pairs.set_index(["size", "impl"])["verdict"].to_dict()
    )
    assert (lines[0]["impl"], lines[0]["verdict"]) == ("mine", "slower")
    assert lines[0]["change"] == f"{pairs['ratio'].max() - 1:+.1%}"
    assert "mine 4096x4096x4096 takes 12" in body.locator(".card .bad").text_content()
    assert "kernel.py was" in unfold(body, "What else differs").text_content()
    sizes = {p["title"]: p["layout"]["yaxis"]["ticktext"] for p in plots(body.locator("#fastest"))}
    assert (sizes["before"][1], sizes["after"][1]) == ("1024x1024x1024", "2048x2048x2048")
    assert "(run after)" in body.locator("#fastest .answer").text_content()


def test_the_worst_change_comes_first(report, saved_job):
    factors = {"1": 1, "2": 0.8, "3": 1.08, "4": 1.5, "5": 1, "6": 1}
    old = saved_job("before", *({"size": size} | steady(1e-5) for size in factors))
    new = [{"size": size} | steady(1.0001e-5 * factor) for size, factor in factors.items()]
    new = saved_job("after", *new[:4], new[4] | {"status": "wrong"})
    body = report(old, new)
    assert [
        (line["size"], line["verdict"], line["change"]) for line in Table(body, "Changes").lines
    ] == [
        ("5", "broken", "–"),
        ("4", "slower", "+50.0%"),
        ("3", "slower", "+8.0%"),
        ("2", "faster", "-20.0%"),
        ("1", "same", "0.0%"),
    ]
    answer = body.locator(".card").first.text_content()
    assert "From before to after: 1 broken, 2 slower, 1 faster, 1 same." in answer
    assert "base 5 is now wrong" in answer
    assert "Only in OLD: w fp8 6 base" in unfold(body, "Rows on one side only").text_content()


def test_each_row_of_a_one_sided_sweep_leads_to_itself(report, saved_job, tmp_path):
    for seed in (0, 1):
        saved_job(f"new/{seed}", steady(2e-5 * (1 + seed)), job=seed, swept={"seed": seed})
    (tmp_path / "new/sweep.json").write_text('{"format": 1, "jobs": 2}')
    changes = Table(report(saved_job("old", steady(1e-5)), tmp_path / "new"), "Changes")
    assert [(line["seed"], line["new"]) for line in changes.lines] == [
        ("1", "40.0 µs"),
        ("0", "20.0 µs"),
    ]
    assert changes.open(0).locator(".command code").text_content().endswith("reproduce new/1")


@pytest.mark.parametrize(
    ("paths", "shown"), [(["runs/old", "runs/new"], "old"), (["runs"], "runs/old")]
)
def test_a_change_leads_to_its_old_row(report, saved_job, tmp_path, paths, shown):
    for day, (name, time_s) in enumerate({"old": 1e-5, "new": 2e-5}.items(), 1):
        rows = {"size": "1"} | steady(3e-5), {"size": "2"} | steady(time_s)
        dated(saved_job(f"runs/{name}", *rows), day)
    body = report(*(tmp_path / path for path in paths))
    details = Table(body, "Changes").open(0)
    details.get_by_role("button", name="from the run old").click()
    assert details.locator(".answer").text_content().startswith("10.0 µs")
    assert details.locator(".command code").text_content() == f"python -m runner reproduce {shown}"


def test_many_runs_get_the_steps_of_history(report, saved_job, command, tmp_path):
    for day, (label, time_s) in enumerate({"c": 1e-5, "b": 1.08e-5, "a": 1.081e-5}.items(), 1):
        dated(saved_job(f"runs/{label}", steady(time_s), label=f"v{day}"), day)
    body = report(tmp_path / "runs")
    steps = json.loads(command("history", tmp_path / "runs", "--format", "json").out)
    lines = Table(body, "Changes").lines
    assert [(line["old run"], line["run"]) for line in lines] == [("v1", "v2"), ("v2", "v3")]
    assert [line["verdict"] for line in lines] == [step["step"] for step in steps[1:]]
    assert lines[0]["verdict"] == "slower"
    (plot,) = plots(body.locator("#changes"))
    assert plot["layout"]["xaxis"]["ticktext"] == ["v1", "v2", "v3"]
    low, high = plot["layout"]["yaxis"]["range"]
    assert low < 0.95e-5 < 1.13e-5 < high


def test_runs_of_one_second_get_no_guessed_direction(report, command, tmp_path):
    for name in ("before", "after"):
        shutil.copytree(H100 / name, tmp_path / "runs" / name)
    done = command("history", tmp_path / "runs", "--format", "json")
    assert {step["step"] for step in json.loads(done.out)} == {"", "same", "unclear"}
    assert "order is unknown" in done.err
    worst = Table(report(tmp_path / "runs"), "Changes").lines[0]
    assert (worst["verdict"], worst["change"]) == ("unclear", "–")

    for name, fraction in (("before", 0.1), ("after", 0.7)):
        (file,) = (tmp_path / "runs" / name).glob("*/environment.json")
        saved = json.loads(file.read_text())
        second = datetime.strptime(saved["created"], "%Y-%m-%dT%H:%M:%S%z").timestamp()
        file.write_text(json.dumps(saved | {"created_s": second + fraction}))
    worst = Table(report(tmp_path / "runs"), "Changes").lines[0]
    assert (worst["run"], worst["impl"], worst["verdict"]) == ("after", "mine", "slower")


def test_two_paths_always_get_an_answer(report, saved_job, tmp_path):
    body = report(saved_job("old/a", {}), saved_job("new", {"size": "64"}))
    assert "From a to new: no rows match." in body.locator(".card").first.text_content()
    assert "Only in NEW: w fp8 64" in unfold(body, "Rows on one side only").text_content()
    saved_job("old/b", steady(2e-5))
    section = report(tmp_path / "old", tmp_path / "new").locator("#changes")
    assert "not compared as old and new. The runs a and b both" in section.text_content()


def test_a_verdict_names_what_disturbed_either_side(report, saved_job):
    shared = {"flags": ["shared-gpu: 2 processes", "launch-bound: it is"]}
    body = report(saved_job("old", steady(1e-5) | shared), saved_job("new", steady(2e-5)))
    assert Table(body, "Changes").column("note") == ["old: shared-gpu"]
    assert "old: shared-gpu" in body.locator(".card .bad").text_content()


def test_a_step_between_two_methods_says_so(report, saved_job, tmp_path):
    dated(saved_job("runs/a", steady(1e-5) | {"cache": "cold"}, asked="auto cold burst"), 1)
    dated(saved_job("runs/b", steady(2e-5) | {"cache": "warm"}, asked="auto warm burst"), 2)
    assert "1 not comparable" in report(tmp_path / "runs").locator(".card").first.text_content()


def test_a_job_that_fell_back_is_no_step_from_its_neighbour(report, saved_job, command, tmp_path):
    for job, asked in enumerate(["cold", "warm"]):
        row = {"cache": "warm"} | steady(1e-5 * (1 + job))
        saved_job(f"run/{job}", row, job=job, swept={"cache": asked})
    (tmp_path / "run/sweep.json").write_text('{"format": 1, "jobs": 2}')
    assert "0 steps" in command("history", tmp_path / "run").out
    assert Table(report(tmp_path / "run"), "w").column("asked cache") == ["cold", "warm"]


def test_a_copy_counts_once_and_a_row_leads_to_its_command(report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("first", "second"):
        shutil.copytree(next(FORMAT_1.glob("*fp8_gemm*")), tmp_path / folder)
    body = report("first", "second")
    assert "second is a copy of the run first" in body.locator("header").text_content()
    assert body.locator("#changes").count() == 0
    table = Table(body, "fp8_gemm")
    assert table.column("run") == ["first"] * 4
    assert len(plots(body.locator("#fastest"))[0]["data"][0]["x"]) == 2
    table.node.locator(".tabulator-row").first.press("Enter")
    words = shlex.split(body.locator("dialog .command code").text_content())
    assert words == ["python", "-m", "runner", "reproduce", "first/0"]


def runs_in(*paths):
    return gather_runs(
        [(Path(path), list(read_jobs([Path(path)], print))) for path in paths], print
    )


def test_of_two_copies_the_finished_one_is_shown(saved_job):
    early, whole = saved_job("early", {}), saved_job("whole", {}, {"size": "1"})
    assert [run.name for run in runs_in(early, whole)] == ["whole"]


@pytest.mark.parametrize(
    ("folders", "labels", "names"),
    [
        (["old/{}", "new/{}"], ["", ""], ["old", "new"]),
        (["old/{}", "new/{}"], ["main", "fix"], ["main", "fix"]),
        (["old/{}", "new/{}"], ["main", "main"], ["main old", "main new"]),
        (["outputs/{}", "outputs/mine"], ["", ""], ["w", "mine"]),
        (["outputs/{}", "outputs/{}"], ["", ""], ["w 01-01 10:00", "w 01-02 10:00"]),
        (["a/x/run", "b/x/run"], ["", ""], ["run 01-01 10:00", "run 01-02 10:00"]),
    ],
)
def test_runs_are_named_by_label_or_folder(
    saved_job, tmp_path, monkeypatch, folders, labels, names
):
    monkeypatch.chdir(tmp_path)
    for day, (folder, label) in enumerate(zip(folders, labels, strict=True), start=1):
        dated(saved_job(folder.format(f"2026-01-0{day}_10-00-00_w_abc123"), {}, label=label), day)
    assert [run.name for run in runs_in(".")] == names


def test_a_run_given_by_its_made_up_name_keeps_its_folder(saved_job):
    run = saved_job("before/2026-01-01_10-00-00_w_abc123", {})
    assert runs_in(run)[0].command().endswith(f"reproduce before/{run.name}")


def test_a_run_from_a_notebook_offers_no_command(saved_job):
    job = saved_job("job", {})
    assert runs_in(job)[0].command().endswith("reproduce job")
    assert runs_in(saved_job("cell", {}, in_process=True))[0].command() == ""
