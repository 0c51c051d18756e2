"""`summary` over 1,000 and 10,000 copies of a real job. Needs no GPU."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.targets import print_table, print_target

JOB = next((Path(__file__).parents[1] / "tests/fixtures/format-1").glob("*fp8_gemm*/0"))


def cost_of_summary(folder: Path, form: str) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB."""
    command = [sys.executable, "-m", "runner", "summary", str(folder), "--format", form]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("summary failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main(folder: Path) -> bool:
    for number in range(10_000):
        shutil.copytree(JOB, folder / str(number // 1000) / f"run-{number}")
    rows, ratios = [], []
    for form in ("table", "csv"):
        few, many = cost_of_summary(folder / "0", form), cost_of_summary(folder, form)
        ratios += [large / small for small, large in zip(few, many, strict=True)]
        rows.append([form, *(f"{seconds:.1f} s, {mib:.0f} MiB" for seconds, mib in (few, many))])
    print_table(["format", "1,000 jobs", "10,000 jobs"], rows)
    worst = max(ratios)
    return print_target(worst <= 12, "at most 12× the time and memory", f"at most {worst:.1f}×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
