"""Hardware counters from Nsight Compute."""

from __future__ import annotations

import csv
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from runner.workload import Findings, Metric

_TIME = "gpu__time_duration.sum"
#: By column: Nsight Compute's metric, and what one of its units is worth.
COUNTERS = {
    "tensor_pct": ("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", 1),
    "dram_pct": ("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", 1),
    "occupancy_pct": ("sm__warps_active.avg.pct_of_peak_sustained_active", 1),
    "registers": ("launch__registers_per_thread", 1),
    "spill_bytes": ("l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum", 32),
}
_SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy", "ComputeWorkloadAnalysis")
_MOST_KERNELS = 50


class NoCounters(Exception):
    """The message says why, and what to do."""


def profile(command: Sequence[str], folder: Path, timeout_s: float) -> Findings:
    """Run a command that turns the profiler on for one call. `folder` is for scratch files."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if not (ncu := shutil.which("ncu") or shutil.which("ncu", path=toolkit)):
        raise NoCounters(
            "Nsight Compute's ncu is not on the PATH. Install it from the CUDA Toolkit"
        )
    report = folder / "counters.ncu-rep"
    options = [
        *("--clock-control", "none"),  # By default it locks the card's clocks.
        *("--profile-from-start", "off", "--launch-count", str(_MOST_KERNELS)),
        *(word for section in _SECTIONS for word in ("--section", section)),
        *("--metrics", ",".join([_TIME, *(metric for metric, _ in COUNTERS.values())])),
    ]
    said = _run([ncu, *options, "--export", str(report), *command], timeout_s)
    print(said)
    if "ERR_NVGPUCTRPERM" in said:
        raise NoCounters(
            "this user may not read the GPU's counters. Run as root, or load the driver with "
            "NVreg_RestrictProfilingToAdminUsers=0"
        )
    if not report.exists():
        errors = re.findall(r"==(?:ERROR|WARNING)== (.+)", said)
        raise NoCounters(f"ncu made no report: {errors[0] if errors else 'see run.log'}")
    as_table = ("--csv", "--page", "raw", "--print-units", "base")
    metrics = longest_kernel(_run([ncu, "--import", str(report), *as_table], timeout_s))
    return Findings(metrics=metrics, files={report.name: report.read_bytes()})


def _run(command: Sequence[str], timeout_s: float) -> str:
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=timeout_s)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoCounters(f"ncu didn't finish: {type(error).__name__}") from None
    return done.stdout + done.stderr


def longest_kernel(table: str) -> dict[str, Metric]:
    """The counters of the kernel that took the longest. The table's second line holds units."""
    kernels = list(csv.DictReader(line for line in table.splitlines() if line[:1] == '"'))[1:]
    if not kernels:
        raise NoCounters("ncu's report holds no kernel")
    longest = max(kernels, key=lambda kernel: float(kernel[_TIME].replace(",", "")))
    metrics: dict[str, Metric] = {"counted_kernel": longest["Kernel Name"]}
    for name, (metric, unit) in COUNTERS.items():
        with suppress(KeyError, ValueError):  # Another card may lack a counter.
            metrics[name] = float(longest[metric].replace(",", "")) * unit
    return metrics
