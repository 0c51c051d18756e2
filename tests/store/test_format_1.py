"""Real H100 runs in format 1. Every release must open them whole, so never edit them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import runner

RUNS = sorted((Path(__file__).parent.parent / "fixtures" / "format-1").iterdir())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_run_loads_as_its_own_summary_has_it(run):
    saved = pd.read_csv(run / "summary.csv", dtype={"size": str}).dropna(axis=1, how="all")
    loaded = runner.load(run).replace("", None)
    for column in saved:
        expected = list(saved[column].dropna())
        if saved[column].dtype == float:
            expected = pytest.approx(expected, rel=1e-9)
        assert list(loaded[column].dropna()) == expected, column


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_its_config_runs_the_same_sizes_without_trust(run, jobs):
    (job,) = jobs("--from", run)
    rows = runner.load(run)
    assert job.config.workload["name"] == rows["workload"][0]
    assert set(job.config.sizes.shapes) <= set(rows["size"])


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_finished_run_resumes_to_itself_and_compares_with_itself(run, command, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    assert command("resume", copy).code == command("compare", run, copy).code == 0
    ratios = runner.compare(run, copy)["ratio"].dropna()
    assert list(ratios) == [1] * runner.load(run)["status"].eq("ok").sum()


def test_a_run_is_reproduced_on_another_device(cli):
    done = cli("reproduce", RUNS[0], "device=cpu", "sizes=512", "iterations=quick")
    assert (done.code, done.rows.set_index("impl")["status"]["torch"]) == (0, "ok"), done.err
    assert "Only in OLD: fp8_gemm fp8 512x512x512 cublas" in done.out


def test_overriding_a_swept_key_leaves_one_job_of_a_saved_sweep(saved_job, jobs, tmp_path):
    for seed in (0, 1):
        job = saved_job(f"sweep/{seed}", swept={"seed": seed})
        (job / "config.yaml").write_text(f"seed: {seed}\n")
    (tmp_path / "sweep" / "sweep.json").write_text('{"format": 1, "jobs": 2}')
    assert [job.config.seed for job in jobs("--from", "sweep", "seed=3")] == [3]
    assert [job.config.seed for job in jobs("--from", "sweep")] == [0, 1]


@pytest.mark.slow
def test_a_released_program_works_after_the_changelogs_upgrade_steps(tmp_path):
    text = (Path(__file__).parents[1] / "fixtures" / "release_1_program.py").read_text()
    for old, new in {
        "capture_inputs, reference": "capture_inputs; from runner.kernels import *",
        "scale = reference.tensor_scale(x)": "pass",
        'scales = reference.pack(x, scale, "comfy")': "scales, scale = nvfp4_pack(x)",
        "reference.unpack(": "nvfp4_unpack(",
        '"comfy", x.shape': "shape=x.shape",
        "from workloads.nvfp4_pack import kernel": "return",
        '{"mode": "mine"': '{"my_mode": "mine"',
        'frame["mode"]': 'frame["my_mode"]',
    }.items():
        text = text.replace(old, new)
    (program := tmp_path / "program.py").write_text(text)
    done = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
