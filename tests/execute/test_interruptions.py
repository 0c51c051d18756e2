import json
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from runner.execute.lock import gpu_lock

KERNEL = """
import os, time
def f(a, b):
    if len(a) == 48 and os.path.exists("stall"):
        open("stalled", "w").close()
        time.sleep(600)
    return a @ b
"""
SWEEP = ["workload=gemm", "precision=fp32", "device=cpu", "iterations=quick", "sizes=[32,48]"]
SWEEP += ["+workload.impls.mine=mine.py:f", "seed=0,1", "-m"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def interrupted(tmp_path):
    """Stop a sweep in its first job's second case. Gives its exit code and its directory."""

    def interrupt(number):
        (tmp_path / "mine.py").write_text(KERNEL)
        (tmp_path / "stall").touch()
        sweep = psutil.Popen(
            [sys.executable, "-m", "runner", *SWEEP],
            cwd=tmp_path,
            stderr=subprocess.DEVNULL,
            # A test that runs in the background would pass on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until((tmp_path / "stalled").exists)
        (run,) = tmp_path.glob("outputs/*")
        wait_until((run / "0" / "results.jsonl").read_text)
        children = sweep.children(recursive=True)
        assert len(children) == 2
        sweep.send_signal(number)
        code = sweep.wait(60)
        wait_until(lambda: all(map(is_gone, children)))
        (tmp_path / "stall").unlink()
        return code, run

    return interrupt


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_finished_rows_survive_and_resume_adds_the_rest(interrupted, cli, number):
    code, run = interrupted(number)
    assert code == (-number if number == signal.SIGKILL else 130)
    before = (run / "0" / "results.jsonl").read_text()
    assert len(before.splitlines()) == 2
    partial = cli("summary", run)
    assert "32x32x32" in partial.out
    assert "resume" in partial.err

    assert cli("resume", run).code == 0
    assert (run / "0" / "results.jsonl").read_text().startswith(before)
    for job in "01":
        rows = map(json.loads, (run / job / "results.jsonl").read_text().splitlines())
        assert [(row["size"][:2], row["impl"], row["status"]) for row in rows] == [
            (size, impl, "ok") for size in ("32", "48") for impl in ("torch", "mine")
        ]
    assert len((run / "summary.csv").read_text().splitlines()) == 9


def test_resume_refuses_other_source_or_another_device(interrupted, cli, tmp_path):
    _, run = interrupted(signal.SIGTERM)
    (tmp_path / "mine.py").write_text(KERNEL + "# changed\n")
    refused = cli("resume", run)
    assert (refused.code, "the source has changed (mine.py)" in refused.err) == (2, True)

    (tmp_path / "mine.py").write_text(KERNEL)
    file = run / "1" / "environment.json"
    environment = json.loads(file.read_text())
    environment["hardware"]["device_name"] = "Another CPU"
    file.write_text(json.dumps(environment))
    refused = cli("resume", run)
    assert (refused.code, "Another CPU" in refused.err) == (2, True)
    assert len((run / "0" / "results.jsonl").read_text().splitlines()) == 2


def test_the_later_run_waits_for_the_gpu_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_LOCK_DIR", str(tmp_path))
    holder = "from runner.execute.lock import gpu_lock\nwith gpu_lock('abc', print):\n"
    holder += "    print(flush=True); input()"
    events = []

    def later_run():
        with gpu_lock("abc", events.append):
            events.append("timing")

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as earlier:
        earlier.stdout.readline()
        with gpu_lock("another card", events.append):
            assert not events
        thread = threading.Thread(target=later_run)
        thread.start()
        wait_until(lambda: events)
        time.sleep(0.3)
        assert events == ["Waiting for GPU abc: another run is timing on it."]
        earlier.kill()
    thread.join(30)
    assert events[1:] == ["timing"]


def test_a_worker_that_retires_costs_no_row_even_if_it_dies_closing(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, runner\n"
        "from runner.measurement.device import cupti\n"
        "cupti.has_run = lambda: True\n"
        "class Dies(runner.Implementation):\n"
        "    def bind(self, problem, case):\n"
        "        return runner.Call(lambda: case.inputs[0] @ case.inputs[1])\n"
        "    def close(self):\n"
        "        open(f'closed-{os.getpid()}', 'w').close()\n"
        "        os.abort()\n"
    )
    job = "workload=gemm", "precision=fp32", "sizes=[16,32]", "+workload.impls.mine=mine.py:Dies"
    assert list(cli(*job, "timer=wall", "iterations=quick").rows["status"]) == ["ok"] * 4
    assert len(list(tmp_path.glob("closed-*"))) == 2
