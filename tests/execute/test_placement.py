"""Jobs at once, and jobs that a cluster loses."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import runner

SWEEP = (
    "workload=gemm",
    "precision=fp32",
    "device=cpu",
    "sizes=[8,16,24]",
    "iterations=quick",
    "-m",
)
KERNEL = """
import os, time
def f(a, b):
    open(f"cores-{sorted(os.sched_getaffinity(0))}", "w").close()
    while len(a) == 16 and os.path.exists("hold"):
        open(f"held-{os.getpid()}", "w").close()
        time.sleep(0.1)
    return a @ b
"""


def started(tmp_path, *arguments, held):
    """A command that has got as far as this many workers, each stuck in its second case."""
    for file in tmp_path.glob("held-*"):
        file.unlink()
    (tmp_path / "hold").touch()
    (tmp_path / "k.py").write_text(KERNEL)
    command = [sys.executable, "-m", "runner", *map(str, arguments)]
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A suite that runs in the background would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    deadline = time.monotonic() + 180
    while len(workers := [int(file.name[5:]) for file in tmp_path.glob("held-*")]) < held:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)
    return process, workers


def signal_each(processes, number):
    """A process may end with its parent, before its own turn."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def assert_each_row_once(run, jobs):
    for job in range(jobs):
        lines = map(json.loads, (run / str(job) / "results.jsonl").read_text().splitlines())
        rows = [(row["size"], row["impl"], row["status"]) for row in lines]
        assert len(rows) == len(set(rows)) == 6
        assert {status for *_, status in rows} == {"ok"}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_two_slots_survive_ctrl_c_and_a_kill(cli, tmp_path):
    sweep = (*SWEEP, "+workload.impls.mine=k.py:f", "seed=0,1,2", "parallel=2")
    process, workers = started(tmp_path, *sweep, held=2)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    (run,) = (tmp_path / "outputs").iterdir()
    assert len((run / "summary.csv").read_text().splitlines()) == 1 + 2 * 2
    assert not any(map(psutil.pid_exists, workers))

    process, workers = started(tmp_path, "resume", run, "parallel=2", held=2)
    running = list(map(psutil.Process, workers))
    process.kill()
    assert not psutil.wait_procs(running, 30)[1]
    (tmp_path / "hold").unlink()
    assert cli("resume", run, "parallel=2").code == 0
    assert_each_row_once(run, 3)
    first, second = (set(json.loads(file.name[6:])) for file in tmp_path.glob("cores-*"))
    assert not first & second
    assert "parallel" not in (run / "0" / "config.yaml").read_text()
    refused = cli(*SWEEP, "parallel=9999")
    assert (refused.code, refused.run, "cores here" in refused.err) == (2, None, True)


def test_a_lost_job_ends_no_other(cli, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = (*SWEEP, "+workload.impls.mine=k.py:f", "seed=0,1", "hydra/launcher=submitit_local")
    process, workers = started(tmp_path, *sweep, held=2)
    ancestors = psutil.Process(workers[0]).parents()
    lost = ancestors[: [each.pid for each in ancestors].index(process.pid)]
    signal_each(reversed(lost), signal.SIGKILL)
    (run,) = (tmp_path / "outputs").iterdir()
    command = [sys.executable, "-m", "runner", "resume", run]
    resume = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    assert "Waiting for jobs" in resume.stderr.readline()
    assert process.poll() is None
    (tmp_path / "hold").unlink()
    process.communicate(timeout=120)
    assert (resume.wait(120), len(runner.load(run))) == (0, 12)
    assert_each_row_once(run, 2)


def test_a_cancelled_job_ends_and_blames_no_kernel(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = (*SWEEP, "+workload.impls.mine=k.py:f", "hydra/launcher=submitit_local")
    process, (worker,) = started(tmp_path, *sweep, held=1)
    server, job = psutil.Process(worker).parents()[:2]
    signal_each((job, server), signal.SIGTERM)  # As scancel does.
    (tmp_path / "hold").unlink()
    process.communicate(timeout=120)
    (run,) = (tmp_path / "outputs").iterdir()
    with pytest.warns(UserWarning, match="is unfinished"):
        assert list(runner.load(run)["status"]) == ["ok", "ok"]
