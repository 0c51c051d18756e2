"""workload=peak beside a plain two-second loop of the same calls."""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import runner
from benchmarks.targets import print_table, print_target

_TYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "fp16_acc16": torch.float16,
    "bf16": torch.bfloat16,
}


def plain_call(precision: str, n: int) -> Callable[[], Any]:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cuda.matmul.allow_fp16_accumulation = precision == "fp16_acc16"
    if precision == "bytes":
        return torch.randint(256, (n,), dtype=torch.uint8, device="cuda").clone
    if precision == "int8":
        a, b = (torch.randint(-128, 128, (n, n), dtype=torch.int8, device="cuda") for _ in "ab")
        return partial(torch._int_mm, a, b.t())
    dtype = _TYPES.get(precision, torch.float8_e4m3fn)
    a, b = (torch.randn(n, n, device="cuda").to(dtype) for _ in "ab")
    if precision in _TYPES:
        return partial(torch.mm, a, b)
    one, fast = torch.ones((), device="cuda"), precision == "fp8_fast"
    return partial(
        torch._scaled_mm, a, b.t(), one, one, out_dtype=torch.bfloat16, use_fast_accum=fast
    )


def plain_loop_s(call: Callable[[], Any]) -> float:
    call()
    torch.cuda.synchronize()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < 2:
        for _ in range(10):
            call()
        torch.cuda.synchronize()
        calls += 10
    return (time.perf_counter() - start) / calls


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        frame = runner.run(["workload=peak", f"out={scratch}", *sys.argv[1:]])
    print(frame["device_name"][0], "torch", torch.__version__)
    rows, gaps = [], []
    for row in frame[frame["status"] == "ok"].to_dict("records"):
        n = int(row["size"].split("x")[0])
        plain_rate = row["rate"] * row["median_s"] / plain_loop_s(plain_call(row["precision"], n))
        gaps.append(abs(row["rate"] / plain_rate - 1))
        sensors = (f"{row.get(name, 0):.0f}" for name in ("peak_pct", "clock_mhz", "power_w"))
        rate = f"{row['rate']:.1f} {row['unit']}"
        rows.append([row["precision"], n, rate, f"{plain_rate:.1f}", *sensors])
    print_table(["precision", "n", "runner", "plain loop", "% of peak", "MHz", "W"], rows)
    highest = frame["peak_pct"].max()
    return all(
        [
            print_target(len(rows) == len(frame), "all ok", f"{len(rows)} of {len(frame)} rows"),
            print_target(max(gaps) <= 0.05, "within 5% of the loop", f"at most {max(gaps):.1%}"),
            print_target(highest <= 100, "no percentage over 100", f"at most {highest:.1f}"),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
