"""A sweep is killed at 50 random moments, and resumed each time. Needs no GPU."""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.targets import print_target
from runner.store.read import find_jobs, read_job

KILLS = 50
SWEEP = ["workload=gemm", "precision=fp32", "iterations=quick", "sizes=[32,48,64]", "repeats=2"]
SWEEP += ["+workload.impls.mine=torch:matmul", "seed=range(40)", "-m"]


def start(*arguments: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "runner", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def main(out: Path) -> bool:
    draw, kills, start_up_s = random.Random(0), 0, 0.0
    process = start(*SWEEP, f"out={out}")
    while kills < KILLS:
        assert process.stderr
        began = time.perf_counter()
        if (
            kills % 5 == 4
        ):  # Most of a process's life is its start, which gets a fifth of the kills.
            time.sleep(draw.uniform(0, start_up_s))
        else:
            next((line for line in process.stderr if line.startswith(b"[")), None)
            start_up_s = time.perf_counter() - began
            time.sleep(draw.uniform(0, 1))
        if process.poll() is not None:
            break
        process.kill()
        process.communicate()
        kills += 1
        (run,) = out.iterdir()
        process = start("resume", str(run))
    process.communicate()

    damage: list[str] = []
    jobs = [read_job(job, damage.append) for job in find_jobs(out, damage.append)]
    found = Counter((job.path, row.key) for job in jobs for row in job.rows if row.status == "ok")
    planned = Counter((job.path, key) for job in jobs for key in job.plan.row_keys())
    return print_target(
        kills == KILLS and found == planned and not damage and process.returncode == 0,
        f"each row exactly once after {KILLS} kills",
        f"{kills} kills, {found.total()} rows of {planned.total()}, "
        f"{len(damage)} damaged or repeated",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
