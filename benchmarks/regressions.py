"""How often `compare` cries wolf, and how often it catches a real 5% slow-down.

Two sweeps of ten FP8 GEMM jobs are compared job by job. `cublas` and `ours` are unchanged, and
so is `several`, a call of three kernels. `planted` is that same call, but in the second sweep its
last kernel is longer by 5% of the whole. Arguments are overrides for both sweeps.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

import runner
from benchmarks.verdicts import print_target
from runner.measurement.spin import RULER, spin

JOBS = 10
_SPIN_S = 1e-6


@cache
def _delays_s() -> dict[str, float]:
    return json.loads(os.environ.get("PLANTED_DELAYS", "{}"))


def several(
    x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor, delay_s: float = 0
) -> torch.Tensor:
    output = torch._scaled_mm(x8, w8.t(), scale, scale.new_ones(()), out_dtype=torch.bfloat16)
    spin(RULER, _SPIN_S + delay_s, x8.device)
    return output


def planted(x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return several(x8, w8, scale, _delays_s().get(str(len(x8)), 0))


def main(out: str) -> bool:
    from runner.report.compare import DEFAULT_THRESHOLD, compare

    calls = ("several", "planted")
    sweep = [f"+workload.impls.{name}=benchmarks.regressions:{name}" for name in calls]
    sweep += [f"out={out}", f"seed=range({JOBS})", "-m", *sys.argv[1:]]
    old = runner.run(sweep)
    typical = old[old["impl"] == "planted"].groupby("size")["median_s"].median()
    delays = {str(size).split("x")[0]: 0.05 * time_s for size, time_s in typical.items()}
    os.environ["PLANTED_DELAYS"] = json.dumps(delays)
    new = runner.run(sweep)

    print(old["device_name"][0], "torch", torch.__version__, Path(new.attrs["path"]).name)
    pairs = compare(old, new, DEFAULT_THRESHOLD).pairs
    print(pairs.groupby(["impl", "size"], sort=False)["ratio"].agg(["min", "median", "max"]))
    unchanged = pairs[pairs["impl"] != "planted"]["verdict"]
    slowed = pairs[pairs["impl"] == "planted"]["verdict"]
    alarms, caught = (~unchanged.isin(["same", "unclear"])).sum(), (slowed == "slower").sum()
    return all(
        [
            print_target(
                alarms <= len(unchanged) / 100,
                "at most 1 false alarm in 100",
                f"{alarms} in {len(unchanged)}, and {(unchanged == 'unclear').sum()} unclear",
            ),
            print_target(
                caught >= 0.95 * len(slowed),
                "a 5% slow-down is caught 19 times in 20",
                f"{caught} in {len(slowed)}",
            ),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(scratch))
