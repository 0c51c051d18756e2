"""What the runner itself costs: to start, per job, and per combination of params.

Arguments pick sections: jobs, tuning, recording.
"""

from __future__ import annotations

import importlib
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.targets import print_target, run_sections


def seconds_of(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def jobs(out: str) -> bool:
    command = ["-m", "runner", "workload=fp8_gemm", "-m", f"out={out}"]
    seconds_of(*command, "sizes=[512,8192]")  # Fills the caches.
    pairs = [
        (
            seconds_of("-c", "import torch; torch.zeros(1).cuda()"),
            seconds_of(*command, "sizes=[512,8192]"),
        )
        for _ in range(2)
    ]
    bare_s, ours_s = (median(times) for times in zip(*pairs, strict=True))
    one_s = seconds_of(*command, "sizes=512")
    job_s = (seconds_of(*command, "sizes=512", "seed=range(7)") - one_s) / 6
    return all(
        [
            print_target(
                ours_s <= 2 * bare_s,
                "the command takes at most 2× as long as starting torch on the GPU",
                f"{ours_s:.1f} s against {bare_s:.1f} s, {ours_s / bare_s:.2f}×",
            ),
            print_target(job_s <= 0.7, "a further job adds at most 0.7 s", f"{job_s:.2f} s"),
        ]
    )


def tuning(out: str) -> bool:
    example = Path(__file__).parents[1] / "examples" / "tuning" / "matmul.yaml"
    command = ["-m", "runner", "--from", str(example), "--trust", f"out={out}/tuning"]
    first_s, again_s = seconds_of(*command), seconds_of(*command)
    few_s = seconds_of(*command, "workload.params.triton.BM=128", "workload.params.triton.BN=128")
    summary = ["-m", "runner", "summary", str(min(Path(out, "tuning").iterdir()))]
    subprocess.run([sys.executable, *summary], check=True)
    each_s = (again_s - few_s) / (108 - 12)
    found = f"{each_s:.2f} s; 108 take {again_s:.0f} s, and {first_s:.0f} s with compiling"
    return print_target(each_s < 0.2, "a further compiled combination adds under 0.2 s", found)


def recording(out: str) -> bool:
    """All that a job does to know its code, as the first of a run, which also asks git."""
    from runner.config.schema import Config
    from runner.execute.provenance.imported import WATCH
    from runner.execute.provenance.record import Provenance
    from runner.observer import Observer

    start = time.perf_counter()
    WATCH.look()
    once_s = time.perf_counter() - start
    importlib.import_module("examples.tuning.matmul")
    start, provenance = time.perf_counter(), Provenance(Observer())
    for _ in range(6):  # The survey, and five cases.
        provenance.record(Path(out), WATCH.look(), Config())
    job_s = time.perf_counter() - start
    found = f"{job_s:.3f} s, and {once_s:.2f} s once per run"
    return print_target(job_s < 0.2, "recording and the snapshot add under 0.2 s to a job", found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sections = {part.__name__: partial(part, scratch) for part in (jobs, tuning, recording)}
        sys.exit(not run_sections(sections, __doc__))
