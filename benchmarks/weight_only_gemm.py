"""weight_only_gemm beside its rivals. Arguments pick sections: decoding, other, layers."""

from __future__ import annotations

import sys
import tempfile
from functools import partial
from statistics import geometric_mean
from typing import Any

import pandas as pd
import torch
from torch.nn.functional import linear

import runner
from benchmarks.targets import print_table, print_target, run_sections
from benchmarks.timers import per_layer_us
from runner.kernels import nvfp4_arrange, nvfp4_pack, quantize_fp8, weight_only_gemm
from runner.kernels.weight_only.function import MOST_FUSED_ROWS, expand_first
from runner.kernels.weight_only.kernel import Weight

#: N×K of Llama 3.1 8B, and of Qwen2.5 7B, which the plans were not chosen for.
LLAMA = ("6144x4096", "4096x4096", "28672x4096", "4096x14336")
QWEN = ("4608x3584", "3584x3584", "37888x3584", "3584x18944")
SHARES_OF_A_COPY = {"fp8": 85, "nvfp4": 70}


def rows_of(precision: str, counts: tuple[int, ...], weights: tuple[str, ...]) -> pd.DataFrame:
    sizes = ",".join(f"{m}x{weight}" for m in counts for weight in weights)
    with tempfile.TemporaryDirectory() as out:
        keys = [f"precision={precision}", "iterations=quick", f"sizes=[{sizes}]", f"out={out}"]
        rows = runner.run(["workload=weight_only_gemm", *keys])
    times = rows.pivot(index="size", columns="impl", values="median_s").dropna(axis=1, how="all")
    ours = rows[rows["impl"] == "ours"].set_index("size")
    cells: Any = times * 1e6
    print_table(
        [f"{precision}, M×N×K", *(f"{name}, µs" for name in times), "of a copy"],
        (
            [size, *(f"{us:.1f}" for us in cells.loc[size]), f"{share:.0f}%"]
            for size, share in ours["copy_pct"].items()
        ),
    )
    for impl, reason in rows[rows["status"] != "ok"].groupby("impl")["reason"].first().items():
        print(f"{impl}: {reason}")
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
            found = f"at worst {gains.min():.2f}×, geomean {geometric_mean(gains):.2f}×"
            met.append(print_target(gains.min() >= 1, "no shape loses to Humming", found))
        if precision == "nvfp4":
            gain = geometric_mean(ours[ours["M"] == 64]["speedup"])
            met.append(print_target(gain >= 1.8, "1.8× bf16 at M = 64", f"{gain:.2f}×"))
    return all(met)


def layers() -> bool:
    """A second method: CUDA graphs of layers that have their own weights, in µs per layer."""
    table, over_expanding = [], []
    for size in LLAMA + QWEN:
        n, k = map(int, size.split("x"))
        values = torch.randn(n, k, device="cuda").bfloat16()
        formats = (values,), quantize_fp8(values, "row"), nvfp4_arrange(*nvfp4_pack(values))
        plain, fp8, nvfp4 = ([[t.clone() for t in each] for _ in range(24)] for each in formats)
        for m in (1, 16, 64, 256):
            x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
            theirs = per_layer_us([partial(linear, x, *each) for each in plain])
            cells = [f"{m}x{size}", f"{theirs:.1f}"]
            for weights in (fp8, nvfp4):
                ours = per_layer_us([partial(weight_only_gemm, x, *each) for each in weights])
                cells.append(f"{ours:.1f}")
                if m == MOST_FUSED_ROWS:
                    whole: list[Any] = [partial(expand_first, x, Weight(*w)) for w in weights[:4]]
                    over_expanding.append(per_layer_us(whole) / ours)
            table.append((m, cells, theirs / ours))
    print_table(["M×N×K", "bf16", "FP8", "NVFP4"], (cells for _, cells, _ in table))
    gain, least = geometric_mean(gain for m, _, gain in table if m == 64), min(over_expanding)
    wins = print_target(least >= 1, "it never loses to expanding first", f"at worst {least:.2f}×")
    return print_target(gain >= 1.8, "NVFP4 at 1.8× bf16 at M = 64", f"{gain:.2f}×") and wins


if __name__ == "__main__":
    sections = {"decoding": partial(near_the_limit, LLAMA), "other": partial(near_the_limit, QWEN)}
    sys.exit(not run_sections({**sections, "layers": layers}, __doc__))
