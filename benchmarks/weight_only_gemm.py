"""weight_only_gemm beside its rivals. Arguments pick sections: decoding, other, layers."""

from __future__ import annotations

import sys
import tempfile
from functools import partial
from statistics import geometric_mean

import pandas as pd
import torch

import runner
from benchmarks.targets import print_table, print_target, run_sections
from benchmarks.timers import per_layer_us
from runner.kernels import nvfp4_arrange, nvfp4_pack, nvfp4_unpack, weight_only_gemm

#: N×K of Llama 3.1 8B, and of Qwen2.5 7B, which the plans were not chosen for.
LLAMA = ("6144x4096", "4096x4096", "28672x4096", "4096x14336")
QWEN = ("4608x3584", "3584x3584", "37888x3584", "3584x18944")
SHARES_OF_A_COPY = {"fp8": 85, "nvfp4": 70}


def rows_of(precision: str, counts: tuple[int, ...], weights: tuple[str, ...]) -> pd.DataFrame:
    sizes = ",".join(f"{m}x{weight}" for m in counts for weight in weights)
    with tempfile.TemporaryDirectory() as out:
        keys = [f"precision={precision}", f"sizes=[{sizes}]", f"out={out}"]
        rows = runner.run(["workload=weight_only_gemm", *keys])
    print(rows)
    return rows


def near_the_limit(weights: tuple[str, ...]) -> bool:
    met = []
    for precision, least in SHARES_OF_A_COPY.items():
        rows = rows_of(precision, (1, 16, 64), weights).set_index(["impl", "size"])
        ours = rows.loc["ours"]
        if not print_target(set(ours["status"]) == {"ok"}, f"{precision} is right", "see above"):
            return False
        few = ours[ours["M"] <= 16]
        share = geometric_mean(few["copy_pct"])
        met.append(
            print_target(share >= least, f"{precision} at {least}% of a copy", f"{share:.0f}%")
        )
        if "humming" in rows.index:
            gains = (rows.loc["humming"]["median_s"] / few["median_s"]).dropna()
            found = f"at worst {gains.min():.2f}×"
            met.append(print_target(gains.min() >= 1, "no shape loses to Humming", found))
        if precision == "nvfp4":
            gain = geometric_mean(ours[ours["M"] == 64]["speedup"])
            met.append(print_target(gain >= 1.8, "1.8× bf16 at M = 64", f"{gain:.2f}×"))
    return all(met)


def layers() -> bool:
    """A second method: CUDA graphs of layers that have their own NVFP4 weights."""
    table = []
    for size in LLAMA + QWEN:
        n, k = map(int, size.split("x"))
        packed = [nvfp4_pack(torch.randn(n, k, device="cuda")) for _ in range(24)]
        arranged = [nvfp4_arrange(*each) for each in packed]
        plain = [nvfp4_unpack(*each, dtype=torch.bfloat16) for each in packed]
        for m in (1, 16, 64, 256):
            x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
            ours = per_layer_us([partial(weight_only_gemm, x, *each) for each in arranged])
            theirs = per_layer_us([partial(torch.mm, x, each.T) for each in plain])
            table.append((m, f"{m}x{size}", f"{theirs:.1f}", f"{ours:.1f}", theirs / ours))
    print_table(
        ["M×N×K", "bf16, µs", "ours, µs", "gain"], ([*r[1:-1], f"{r[-1]:.2f}×"] for r in table)
    )
    gain = geometric_mean(row[-1] for row in table if row[0] == 64)
    return print_target(gain >= 1.8, "1.8× bf16 per layer at M = 64", f"{gain:.2f}×")


if __name__ == "__main__":
    sections = {"decoding": partial(near_the_limit, LLAMA), "other": partial(near_the_limit, QWEN)}
    sys.exit(not run_sections({**sections, "layers": layers}, __doc__))
