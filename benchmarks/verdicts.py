"""How often `compare` cries wolf, and how often it catches a real slow-down.

Two sweeps of jobs with repeats=5 are compared, each old job with each new one, and then process
by process. `planted` is slower in the second sweep: by 5% on a GPU, and 3 times on a CPU, which is
kept busy meanwhile. One of its five processes in each old job is odd, and takes twice as long.
The other rows are unchanged, and on a CPU one of them streams from memory, as the neighbours do.
Arguments are overrides for both sweeps.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

import runner
from benchmarks.targets import print_target
from runner.measurement.device.spin import KNOWN_LENGTH, spin
from runner.report.frames import frame_of
from runner.report.results import results_of
from runner.store.read import StoredJob, find_jobs, read_job

JOBS, REPEATS = 3, 5
#: Works and rests by turns, for random times of up to 50 ms.
_NEIGHBOUR = """
import random, time
block = bytearray(2**24)
while True:
    end = time.time() + random.random() / 20
    while time.time() < end: bytes(block)
    time.sleep(random.random() / 20)
"""


@cache
def _is_odd() -> bool:
    with open(os.environ["ODD_COUNTER"], "ab") as counter:
        counter.write(b".")
        return counter.tell() % REPEATS == 1


def several(x: Tensor, w: Tensor, scale: Tensor | None = None, more: float = 0) -> Tensor:
    """Three kernels on a GPU, of which `more` lengthens the last. Five products on a CPU."""
    if scale is None:
        return [x @ w for _ in range(round(5 * (1 + more)))][-1]
    output = torch._scaled_mm(x, w.t(), scale, scale.new_ones(()), out_dtype=torch.bfloat16)
    spin(KNOWN_LENGTH, 1e-6 + more * _usual_s(len(x)), x.device)
    return output


@cache
def _usual_s(size: int) -> float:
    return json.loads(os.environ.get("USUAL_TIMES", "{}")).get(str(size), 1.5e-15 * size**3 + 1e-5)


@cache
def _large() -> Tensor:
    return torch.ones(2**23)


def streams(x: Tensor, w: Tensor) -> Tensor:
    return x @ w + 0 * _large().sum()


def planted(x: Tensor, w: Tensor, scale: Tensor | None = None) -> Tensor:
    more = float(os.environ["SLOWER_BY"]) or _is_odd()
    return several(x, w, scale, more)


def _jobs(frame: pd.DataFrame) -> list[StoredJob]:
    return [read_job(job, print) for job in find_jobs(Path(frame.attrs["path"]), print)]


def _rows(job: StoredJob, repeat: int | None = None) -> pd.DataFrame:
    rows = [row for row in job.rows if repeat in (None, row.repeat)]
    return frame_of(
        results_of([StoredJob(job.path, replace(job.plan, swept={}, cases=[]), rows)], print)
    )


def _span(ratios: pd.Series[float]) -> str:
    return f"ratios {ratios.min():.3f} to {ratios.max():.3f}"


def _false_alarms(title: str, comparisons: Iterator[pd.DataFrame]) -> tuple[bool, pd.DataFrame]:
    pairs = pd.concat(comparisons)
    unchanged = pairs[pairs["impl"] != "planted"]
    alarms = (~unchanged["verdict"].isin(["same", "unclear"])).sum()
    unclear, ratios = unchanged["verdict"].eq("unclear").sum(), unchanged["ratio"]
    found = f"{alarms} in {len(unchanged)}; {unclear} unclear; {_span(ratios)}"
    met = print_target(
        alarms <= len(unchanged) / 100, f"{title}, at most 1 false alarm in 100", found
    )
    return met, pairs[pairs["impl"] == "planted"]


def main(out: str) -> bool:
    on_gpu = torch.cuda.is_available() and "device=cpu" not in sys.argv
    slower_by = 0.05 if on_gpu else 2.0
    sweep = [
        f"+workload.impls.{name}=benchmarks.verdicts:{name}" for name in ("several", "planted")
    ]
    sweep += [
        f"out={out}",
        f"seed=range({JOBS})",
        f"repeats={REPEATS}",
        f"+env.ODD_COUNTER={out}/n",
    ]
    with ExitStack() as neighbours:
        if on_gpu:
            sweep += ["sizes=[512,1024,2048,4096]"]
        else:
            sweep += [
                "workload=gemm",
                "precision=fp32",
                "+workload.impls.streams=benchmarks.verdicts:streams",
                "iterations.seconds=0.2",
                "sizes=range(96,257,32)",
                "+env.OMP_NUM_THREADS=1",
            ]
            for _ in os.sched_getaffinity(0):
                neighbours.callback(subprocess.Popen([sys.executable, "-c", _NEIGHBOUR]).kill)
        old = runner.run([*sweep, "+env.SLOWER_BY=0", *sys.argv[1:]])
        usual = old[old["impl"] == "several"].groupby("size")["median_s"].median()
        os.environ["USUAL_TIMES"] = json.dumps({str(k).split("x")[0]: s for k, s in usual.items()})
        new = runner.run([*sweep, f"+env.SLOWER_BY={slower_by}", *sys.argv[1:]])

    print(old["device_name"][0], "torch", torch.__version__)
    jobs = list(product(_jobs(old), _jobs(new)))
    alone = (runner.compare(_rows(a, n), _rows(b, n)) for a, b in jobs for n in range(REPEATS))
    met_alone, _ = _false_alarms("without repeats", alone)
    met, slowed = _false_alarms(
        "with repeats=5", (runner.compare(_rows(a), _rows(b)) for a, b in jobs)
    )
    caught, ratios = slowed["verdict"].eq("slower").sum(), slowed["ratio"]
    found = f"{caught} in {len(slowed)}; {_span(ratios)}"
    target = f"a {slower_by:.0%} slow-down is caught 19 times in 20, despite an odd process"
    return print_target(caught >= 0.95 * len(slowed), target, found) and met and met_alone


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(scratch))
