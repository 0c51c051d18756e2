import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
import yaml

import runner

SMALL = ("workload=gemm", "precision=fp32", "device=cpu", "sizes=32", "iterations=quick")
JOB_FILES = {"config.yaml", "environment.json", "results.jsonl", "run.log", "summary.csv"}
PROMISED = (
    "run job workload precision device size impl status reason timer cache samples median_s "
    "mean_s min_s max_s p90_s p95_s p99_s ci_low_s ci_high_s rate unit speedup error flags"
)


def test_a_sweep_on_a_cpu(cli):
    done = cli("sizes=[32,64]", "-m", "precision=fp8,fp8_fast", "device=cpu", env={"TOKEN": "s3cr"})
    assert done.code == 0, done.err
    assert "CPU" in done.out.splitlines()[0]
    assert "\x1b" not in done.out + done.err
    assert "[0/12] fp8_gemm fp8 32x32x32" in done.err
    for job in "01":
        assert {file.name for file in (done.run / job).iterdir()} >= {*JOB_FILES, "artifacts"}
    summary = pd.read_csv(done.run / "summary.csv")
    assert set(PROMISED.split()) <= set(summary.columns)
    assert list(summary["job"]) == [0] * 6 + [1] * 6
    assert list(summary["status"]) == ["ok", "ok", "skipped"] * 4
    text = (done.run / "0" / "environment.json").read_text()
    assert "s3cr" not in text
    environment = json.loads(text)
    assert environment["software"]["torch"] == torch.__version__
    assert "runner/kernels/fp8/hopper/gemm.cu" in environment["source"]["files"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["precision=fp8,bf16", "-m"], "has no precision bf16"),
        (["sizes=64,0", "-m"], "not a positive whole number"),
        (["out=file/below"], "is not a folder"),
        (["workload.kernel=auto,fastest", "-m"], "Choose from: auto, portable"),
        (["+workload.impls.mine=absent:f"], "No module named 'absent'"),
        (["device=cuda"], "GPU"),
        (["device=cpu", "timer=kernel"], "GPU"),
    ],
)
def test_bad_input_in_any_job_stops_all_before_they_start(cli, tmp_path, arguments, message):
    (tmp_path / "file").touch()
    done = cli(*arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert len(done.err.splitlines()) == 1
    assert not (tmp_path / "outputs").exists()


def test_nothing_measured_is_a_failure(cli):
    done = cli("workload=gemm", "precision=tf32", "device=cpu", "sizes=32")
    assert (done.code, list(done.rows["status"])) == (1, ["skipped"])


@pytest.mark.parametrize("arguments", [["--help"], ["workload=gem"], ["list"], ["--cfg", "job"]])
def test_answers_that_need_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "runner", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "runner.cli.arguments" in modules
    assert "torch" not in modules


def test_a_moved_sweep_is_reproduced_with_the_same_inputs(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def f(a, b):\n    return a @ b\n")
    first = cli(*SMALL, "seed=1,2", "-m", "+workload.impls.mine=mine.py:f")
    moved = shutil.move(first.run, tmp_path / "last month")
    (tmp_path / "mine.py").write_text("def f(a, b):\n    return a.matmul(b)\n")
    again = cli("reproduce", moved)
    assert again.code == 0, again.err
    assert "source: mine.py was" in again.out
    assert sum("32x32x32  " in line for line in again.out.splitlines()) == 4
    old, new = runner.load(moved), again.rows
    assert list(new["seed"]) == [1, 1, 2, 2]
    assert list(new["error"]) == list(old["error"])
    assert new["error"][0] != new["error"][2]

    stranger = cli("reproduce", moved, env={"RUNNER_CACHE": str(tmp_path / "their cache")})
    assert (stranger.code, "--trust" in stranger.err, stranger.run) == (2, True, None)


def test_a_local_launcher_aggregates_like_any_sweep(cli, faulty):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = ("sizes=32,64", "device=cpu", "iterations=quick", *faulty("segfaults"), "-m")
    done = cli(*sweep, "hydra/launcher=submitit_local")
    assert done.code == 1, done.err
    summary = pd.read_csv(done.run / "summary.csv")
    assert list(summary["status"]) == ["ok", "ok", "skipped", "crashed"] * 2
    assert list(summary["job"]) == [0] * 4 + [1] * 4


def test_the_slurm_config_asks_for_a_gpu(command):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    shown = command("hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher")
    launcher = yaml.safe_load(shown.out)
    assert launcher["_target_"].endswith("SlurmLauncher")
    assert launcher["gpus_per_node"] == 1


def test_run_from_a_script_without_a_main_guard(tmp_path):
    script = f"import runner\nframe = runner.run({[*SMALL, 'seed=1,2']})\n"
    script += "print(list(frame['seed']), len(runner.load()))"
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"[1, 2] 2\n", done.stderr
    with pytest.raises(runner.BadInput, match="Did you mean 'gemm'"):
        runner.run("workload=gem")


@pytest.mark.parametrize("words", ["list", "summary outputs", "--cfg job"])
def test_run_refuses_what_is_no_measurement(words):
    with pytest.raises(runner.BadInput, match=r"runner\.run"):
        runner.run(words)
