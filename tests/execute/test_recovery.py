"""A fault costs only its own rows, and they can be had back."""

import subprocess
import sys

from runner.files import scratch_folder
from runner.store import log

SMALL = ("workload=gemm", "precision=fp32", "device=cpu", "sizes=8", "iterations=quick")


def test_a_log_keeps_its_start_and_its_end(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "import os\nsaid = []\ndef f(a, b):\n"
        "    if not said:\n        said.append(os.write(1, b'the start'))\n"
        "        for _ in range(40): os.write(1, b'.' * 2**20)\n        os.write(1, b'the end')\n"
        "    return a @ b\n"
    )
    done = cli(*SMALL, "+workload.impls.mine=k.py:f")
    text = (done.run / "run.log").read_bytes()
    assert (done.code, len(text) <= log.MAX_LOG_BYTES) == (0, True)
    assert text.index(b"the start") < text.index(b"was dropped") < text.index(b"the end")


def test_resume_measures_a_killed_row_and_a_damaged_line_again(cli, command, tmp_path):
    (tmp_path / "k.py").write_text(
        "import os\ndef f(a, b):\n    if os.path.exists('kill'): os.kill(os.getpid(), 9)\n"
        "    return a @ b\n"
    )
    (tmp_path / "kill").touch()
    done = cli(*SMALL, "+workload.impls.mine=k.py:f")
    assert (done.code, list(done.rows["status"])) == (1, ["ok", "crashed"])
    (tmp_path / "kill").unlink()
    results = done.run / "results.jsonl"
    killed, right = sorted(results.read_text().splitlines(), key=lambda line: '"ok"' in line)
    results.write_text(f"{right[:50]}\n{killed}\n")
    assert cli("resume", done.run).code == command("compare", done.run, done.run).code == 0
    assert list(done.rows["status"]) == ["ok", "ok"]


def test_a_resumed_job_keeps_its_count_of_threads(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "import torch\ndef f(a, b):\n    assert torch.get_num_threads() == 1\n    return a @ b\n"
    )
    done = cli(*SMALL, "+workload.impls.mine=k.py:f", env={"OMP_NUM_THREADS": "1"})
    results = done.run / "results.jsonl"
    results.write_text(results.read_text().splitlines(keepends=True)[0])
    assert cli("resume", done.run, env={"OMP_NUM_THREADS": "2"}).code == 0


def test_the_folder_of_a_killed_run_is_removed_by_the_next(tmp_path):
    killed = (
        "import os, pathlib, sys\nfrom runner.files import scratch_folder\n"
        "with scratch_folder(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    with scratch_folder(tmp_path) as in_use:
        subprocess.run([sys.executable, "-c", killed, tmp_path], check=False)
        assert len(list(tmp_path.iterdir())) == 2
        with scratch_folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {in_use, new}


def test_a_huge_sweep_says_how_far_it_is(tmp_path):
    sweep = (*SMALL, "seed=range(300)", "iterations.seconds=range(1,301)", "-m")
    command = [sys.executable, "-m", "runner", *sweep]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.kill()
    assert "of 90,000" in line
