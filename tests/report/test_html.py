"""The report, as a browser draws it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

H100_RUNS = Path(__file__).parent.parent / "fixtures" / "format-1"
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]
FLAGS += ["--no-sandbox"] * (os.geteuid() == 0)

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")


@pytest.fixture
def drawn(command, tmp_path):
    """The page's elements once every plot is drawn, less its scripts."""

    def draw(*runs):
        page = tmp_path / "report.html"
        assert command("report", *runs, "-o", page).code == 0
        options = [f"--user-data-dir={tmp_path / '.profile'}", "--virtual-time-budget=60000"]
        browse = [BROWSER, *FLAGS, *options, "--dump-dom", page.as_uri()]
        dom = subprocess.check_output(browse, text=True, stderr=subprocess.DEVNULL, timeout=200)
        dom = re.sub(r"<script.*?</script>", "", dom, flags=re.DOTALL)
        assert '<body data-drawn="all"' in dom
        assert dom.count('class="plot js-plotly-plot"') == dom.count('class="plot ')
        assert not re.search(r'(src|href)="(https?:)?//', dom)
        return dom

    return draw


def test_real_runs_fill_every_section(drawn):
    dom = drawn(H100_RUNS)
    headings = re.findall(r"<h[23][^>]*>([^<]+)", dom)
    for heading in (
        *("fp8_gemm", "peak", "Time", "Throughput in TFLOPS", "Speed-up over cublas"),
        *("Sample distributions", "SM clock over time", "Power over time", "Environment"),
        "Roofline on NVIDIA H100 80GB HBM3",
    ):
        assert heading in headings
    for text in ("The ceilings are the best", "fp8_gemm_hopper", "python -m runner reproduce"):
        assert text in dom


def test_one_row(drawn, saved_job):
    assert "10.0 µs" in drawn(saved_job("job", {}))


def test_only_failures(drawn, saved_job):
    dom = drawn(saved_job("job", {"status": "crashed", "reason": "It died.", "samples_s": []}))
    assert "Failed and skipped" in dom
    assert "It died." in dom


def test_thousands_of_rows_keep_the_plots_small(drawn, saved_job):
    sizes, impls = range(1, 101), ["base", *(f"impl{n}" for n in range(29))]
    rows = ({"size": str(n), "impl": impl, "flops": 1e6 * n} for n in sizes for impl in impls)
    dom = drawn(saved_job("job", *rows))
    assert "The first 24 of 30 series" in dom
    assert "The first 40 of 3,000 rows" in dom
    assert "Filter 3000 rows" in dom


def test_lines_do_not_join_separate_runs(drawn, saved_job):
    dom = drawn(saved_job("monday", {"size": "1"}, {}), saved_job("friday", {"size": "2"}))
    assert ">base monday<" in dom
    assert ">base friday<" in dom


def test_labels_stay_text(drawn, saved_job):
    label = "</script><b id=planted>"
    texts = dict.fromkeys(["impl", "workload", "case", "device_name"], label)
    row = texts | {"kernels": {label: 1}, "flags": [label], "flops": 1.0, "bytes": 1.0}
    dom = drawn(saved_job("job", row, texts | {"size": "2", "status": "error", "reason": label}))
    assert not re.search(r"<b id=\"planted\"", dom)
    assert re.search(r'class="legendtext"[^>]*>&lt;/script&gt;&lt;b id=planted&gt;<', dom)


def test_only_the_jobs_own_images_are_embedded(drawn, saved_job, tmp_path):
    job = saved_job("job", {"artifacts": ["artifacts/made.png", "../private.png"]})
    for file in (job / "artifacts" / "made.png", tmp_path / "private.png"):
        Image.new("RGB", (4, 4)).save(file)
    assert drawn(job).count('src="data:image/png') == 1
