"""What the runner itself costs: to start, and for each further job of a sweep."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.verdicts import print_target


def seconds_of(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main(out: str) -> bool:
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
            print_target(job_s <= 1, "a further job adds at most 1 s", f"{job_s:.2f} s"),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(scratch))
