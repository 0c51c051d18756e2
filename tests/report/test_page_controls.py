"""Filters, sorting, the Back button, and the text that the page hands on."""

import shlex
import shutil

import pytest

from runner.report.page.phrases import without_folders
from tests.report.browsing import Table, press, steady
from tests.report.test_html import in_sight


@pytest.fixture
def table(report, saved_job):
    times = {"base": 99.3e-6, "a": 91.94e-6, "b": 1.2e-3, "c": 50e-6}
    rows = ({"impl": impl, "flops": 1e11, "samples_s": [time] * 20} for impl, time in times.items())
    return Table(report(saved_job("job", *rows)), "w")


def test_a_value_typed_as_the_page_shows_it_matches(table):
    for column, query, left in [
        ("TFLOPS", ">1,400", ["c"]),
        ("TFLOPS", "1,088, 83.3", ["a", "b"]),
        *(("speed-up", text, ["a"]) for text in ("1.08×", "1.08x", "=1.08", "1.08", "= 1.08 ×")),
        ("speed-up", ">=1.08 <▲ 1.99×", ["a"]),
        ("speed-up", "baseline", ["base"]),
        *(("time", text, ["a"]) for text in ("91.9us", "91.9 µs", "=91.9", "=0.0919ms")),
        ("time", "<=91.9us", ["a", "c"]),
        ("time", "!91.9 µs <0.001", ["base", "c"]),
        ("vs best rival", "▼ 0.54× c", ["a"]),
    ]:
        table.filter(column, query, leaves=f"{len(left)} of 4")
        assert table.column("impl") == left, query
        assert not table.node.get_by_role("alert").text_content(), query
        press(table.node, "Clear filters")


def test_a_filter_that_is_not_understood_says_so(table):
    for column, query, cause in [
        ("time", ">fast", "needs a number"),
        ("time", ">5 weeks", "isn't in the unit"),
        ("speed-up", ">5ms", "isn't in the unit"),
        ("impl", ">5", "has no numbers"),
    ]:
        table.filter(column, query, leaves="4")
        table.node.get_by_role("alert").get_by_text(cause).wait_for()
        press(table.node, "Clear filters")


def test_filters_and_sorting_outlast_a_resize(table):
    table.filter("impl", "!base", leaves="3 of 4")
    heading = table.node.get_by_role("button", name="time", exact=True)
    heading.focus()
    heading.press("Enter")
    for width, state in ((390, "attached"), (1280, "detached")):
        table.node.page.set_viewport_size({"width": width, "height": 900})
        table.node.locator(".cell.merged").first.wait_for(state=state)
        table.node.locator(".tabulator-row").nth(2).wait_for()
        assert table.column("impl") == ["c", "a", "b"]
        assert table.node.get_by_label("Filter by impl").input_value() == "!base"


def test_back_closes_the_details_and_close_leaves_no_step_behind(table):
    page = table.node.page
    table.open(0).wait_for()
    page.evaluate("history.back()")
    page.locator("dialog").wait_for(state="detached")
    press(table.open(1), "Close")
    page.wait_for_function("history.state === null && !document.querySelector('dialog')")
    assert len(table.lines) == 4


def test_the_cache_and_the_notes_are_in_sight_on_a_laptop(report, saved_job):
    metrics = {f"a_wide_metric_{n}": 1.0 for n in range(8)}
    row = {"size": "16384x16384x16384", "case": "gate_and_up_projection", "metrics": metrics}
    row |= {"flops": 1e9, "flags": ["launch-bound: a", "throttled: b"]}
    rows = [
        row | {"impl": i, "cache": c} for i, c in {"base": "cold", "tuned_cutlass": "warm"}.items()
    ]
    job = saved_job("job", *rows, row | {"impl": "third"} | steady(5e-6), columns=list(metrics))
    node = Table(report(job), "w").node
    assert all(in_sight(node.get_by_text(title, exact=True)) for title in ("cache", "notes"))


@pytest.mark.parametrize(
    "text", ["/model/layers.0/mlp/MatMul failed", "GET /v1/models/x", "B /N/ 2", "a/b/c.py"]
)
def test_text_that_is_no_path_is_left_alone(text):
    assert without_folders(f"{text} in /lustre/me/k.py") == f"{text} in …/k.py"


@pytest.mark.slow
def test_the_rerun_command_works_for_someone_else(cli, report, tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text("def f(a, b):\n    return a @ b\n")
    own = f"+workload.impls.mine={tmp_path}/code/mine.py:f"
    run = cli("workload=gemm", "precision=fp32", "sizes=8", "iterations=quick", own).run
    shutil.rmtree(tmp_path / "code")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    words = shlex.split(Table(report(run), "gemm").open(1).locator("code").text_content())
    assert words[-2:] == ["--snapshot", "--trust"]
    assert list(cli("reproduce", run, *words[-2:]).rows["status"]) == ["ok", "ok"]


def test_a_config_that_sets_a_variable_needs_trust_alone(report, saved_job):
    job = saved_job("job", {})
    (job / "config.yaml").write_text("format: 2\nenv: {A: b}\n")
    assert Table(report(job), "w").open(0).locator("code").text_content().endswith("job --trust")
