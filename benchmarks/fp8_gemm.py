"""Our FP8 GEMM beside cuBLAS, the best of cuBLASLt's heuristics, and DeepGEMM if it is installed.

Arguments pick sections: burst, sustained, layers, accuracy, quantize, host, start.
sustained-tensor, sustained-row and sustained-block are the parts of sustained, which takes minutes.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import geometric_mean, median
from unittest.mock import patch

import pandas as pd
import torch

import runner
from benchmarks.fp8_shapes import random_shapes
from benchmarks.targets import print_table, print_target, run_sections
from benchmarks.timers import per_layer_us
from runner.kernels import fp8_gemm, quantize_fp8
from runner.kernels.fp8 import tuning
from runner.kernels.fp8.recipe import Recipe, Scaling
from workloads.fp8_gemm.operands import product, random_scales
from workloads.fp8_gemm.rivals import ScaledMm, column_major

RANDOM = ["x".join(map(str, shape)) for shape in random_shapes()]
SIZES = ["square", "rect", "llm", *RANDOM]
#: Scaling and precision, and the least geomean gain over each rival.
KINDS = {
    "tensor, fast": ("tensor", "fp8_fast", {"cublas": 1.10, "cublas_best": 1.05}),
    "tensor": ("tensor", "fp8", {"cublas": 1.10, "cublas_best": 1.05}),
    "row, fast": ("row", "fp8_fast", {"cublas": 1.15}),
    "row": ("row", "fp8", {"cublas": 1.15}),
    "block": ("block", "fp8", {"cublas": 1.10, "deepgemm": 1.00}),
}
LEAST_GAIN = 0.98
#: Under the power cap, a short load can't tell a smaller gain than this from a loss.
CLEAR_GAIN = 1.04


def rows_of(kind: str, *overrides: str, sizes: Iterable[str] = SIZES) -> pd.DataFrame:
    scaling, precision, _ = KINDS[kind]
    with tempfile.TemporaryDirectory() as scratch:
        options = [f"workload.scaling={scaling}", f"precision={precision}", f"out={scratch}"]
        frame = runner.run(
            ["workload=fp8_gemm", f"sizes=[{','.join(sizes)}]", *options, *overrides]
        )
    is_refused = (frame["status"] == "skipped") & (frame["impl"] == "cublas")
    failed = frame[(frame["status"] != "ok") & ~is_refused]
    if len(failed):
        print(failed[["size", "impl", "status", "reason"]].to_string())
    return frame.assign(failed=len(failed))


def gains(rows: pd.DataFrame) -> pd.DataFrame:
    """By size: our time in µs, and each rival's time over ours."""
    times = rows[rows["status"] == "ok"].pivot(index="size", columns="impl", values="median_s")
    times = times.reindex(rows["size"].unique())
    return times.div(times["ours"], axis=0).assign(ours=times["ours"] * 1e6)


def print_gains(by_kind: dict[str, pd.DataFrame]) -> None:
    columns = {}
    for kind, table in by_kind.items():
        rivals = [name for name in KINDS[kind][2] if name in table]
        columns[f"{kind}: µs"] = table["ours"].map("{:.1f}".format)
        columns[f"{kind}: over {', '.join(rivals)}"] = table[rivals].apply(
            lambda row: " / ".join(f"{gain:.2f}".replace("nan", "–") for gain in row), axis=1
        )
    print_table(["M×N×K", *columns], pd.DataFrame(columns).itertuples())


def check_worst(kind: str, table: pd.DataFrame) -> bool:
    gain = table["cublas"].dropna()
    found = f"{gain.min():.3f}× at {gain.idxmin()}; geomean {geometric_mean(gain):.3f}×"
    return print_target(gain.min() >= LEAST_GAIN, f"{kind}: no shape under {LEAST_GAIN}×", found)


def burst() -> bool:
    best = ["+workload.impls.cublas_best=benchmarks.cublaslt:BestHeuristic"]
    runs = {kind: rows_of(kind, *best * kind.startswith("tensor")) for kind in KINDS}
    by_kind = {kind: gains(rows) for kind, rows in runs.items()}
    print_gains(by_kind)
    met = [not any(rows["failed"].any() for rows in runs.values())]
    for kind, table in by_kind.items():
        for rival, target in KINDS[kind][2].items():
            claim = f"{kind}: geomean at least {target:.2f}× {rival}"
            if rival not in table:
                met.append(print_target(False, claim, "not installed"))
                continue
            gain = table[rival].dropna()
            overall, held_out = geometric_mean(gain), geometric_mean(gain.filter(items=RANDOM))
            found = f"{overall:.3f}×; {held_out:.3f}× on the random shapes; worst {gain.min():.3f}×"
            met.append(print_target(overall >= target, claim, found))
        met.append(check_worst(kind, table))
        errors = runs[kind].pivot(index="size", columns="impl", values="error")
        worst = (errors["ours"] / errors["cublas"]).max()
        claim = f"{kind}: error within 1.1× of cuBLAS's"
        met.append(print_target(worst <= 1.1, claim, f"{worst:.3f}×"))
    return all(met)


def rows_under_load(kind: str) -> pd.DataFrame:
    """Close shapes are measured again for the policy's full time. That counts, better or worse."""
    options = "iterations=sustained", "workload.only=[cublas,ours]"
    rows = rows_of(kind, *options, "iterations.seconds=0.3")
    close = gains(rows).query(f"cublas < {CLEAR_GAIN}")["cublas"]
    if close.empty:
        return rows
    print(f"{kind}: measuring again", *(f"{size} ({gain:.2f}×)" for size, gain in close.items()))
    again = rows_of(kind, *options, sizes=close.index)
    kept = pd.concat([rows[~rows["size"].isin(close.index)], again]).set_index("size")
    return kept.loc[rows["size"].unique()].reset_index()


def sustained(scaling: str) -> bool:
    runs = {kind: rows_under_load(kind) for kind in KINDS if KINDS[kind][0] == scaling}
    by_kind = {kind: gains(rows) for kind, rows in runs.items()}
    print_gains(by_kind)
    met = [check_worst(kind, table) for kind, table in by_kind.items()]
    return all(met) and not any(rows["failed"].any() for rows in runs.values())


def side_by_side(
    shape: tuple[int, int, int], scaling: Scaling, fast: bool
) -> tuple[Callable[[], object], Callable[[], object]]:
    """cuBLAS and the public function, on new operands."""
    m, n, k = shape
    x8, w8 = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    scales = random_scales(scaling, shape, x8.device)
    problem = runner.Problem(shape, "fp8_fast" if fast else "fp8")
    cublas = ScaledMm(scaling).bind(problem, runner.Case(inputs=(x8, w8, *scales))).run
    if scaling is Scaling.BLOCK:
        scales[0] = column_major(scales[0])
    return cublas, partial(fp8_gemm, x8, w8, *scales, fast=fast)


def gains_per_layer(kind: str) -> pd.Series:
    scaling, precision, _ = KINDS[kind]
    tuning.forget()
    found = []
    for m, n, k in random_shapes():
        count = min(max(2**28 // (n * k), 3), 24)
        pairs = [
            side_by_side((m, n, k), Scaling(scaling), precision == "fp8_fast") for _ in range(count)
        ]
        cublas, ours = (per_layer_us(list(side)) for side in zip(*pairs, strict=True))
        found.append(cublas / ours)
    return pd.Series(found, RANDOM)


def layers() -> bool:
    """A second method: the random shapes in CUDA graphs of layers that have their own weights."""
    tunings = [
        rows_of(kind, "workload.only=ours", "iterations=quick", sizes=RANDOM) for kind in KINDS
    ]
    found = {f"{kind}, tuned": gains_per_layer(kind) for kind in KINDS}
    with patch.object(tuning, "METHOD", "none"):  # Hides every choice on disk.
        found |= {f"{kind}, untuned": gains_per_layer(kind) for kind in KINDS}
    tuning.forget()
    print_table(["M×N×K", *found], pd.DataFrame(found).map("{:.2f}".format).itertuples())
    met = [not any(rows["failed"].any() for rows in tunings)]
    for name, gain in found.items():
        figures = f"geomean {geometric_mean(gain):.3f}×, worst {gain.min():.3f}× at {gain.idxmin()}"
        met.append(print_target(geometric_mean(gain) > 1, f"{name}: a gain per layer", figures))
    return all(met)


def accuracy() -> bool:
    """The worst of the kernels that tuning may choose."""
    table, ratios = [], []
    scale, one = (torch.tensor(value, device="cuda") for value in (0.3, 1.0))
    for m, n, k in (4096, 4096, 16384), (16, 4096, 16384):
        for operands, draw in ("normal", torch.randn), ("all positive", torch.rand):
            torch.manual_seed(0)
            x8, w8 = (draw(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
            exact, row = product(Scaling.TENSOR, x8, w8, scale), [f"{m}x{n}x{k}", operands]
            for fast in (True, False):
                cublas = torch._scaled_mm(
                    x8, w8.t(), scale, one, out_dtype=torch.bfloat16, use_fast_accum=fast
                )
                kernels = tuning.ranked((m, n, k), x8.device, Recipe(fast=fast))
                theirs, *ours = (
                    float((output - exact).norm() / exact.norm())
                    for output in (cublas, *(kernel(x8, w8, scale) for kernel in kernels))
                )
                row += [f"{theirs:.2e}", f"{max(ours):.2e}"]
                ratios.append(max(ours) / theirs)
            table.append(row)
    print_table(["M×N×K", "operands", "fast: cuBLAS", "ours", "precise: cuBLAS", "ours"], table)
    claim = "error at K=16384 within 1.1× of cuBLAS's"
    return print_target(max(ratios) <= 1.1, claim, f"{max(ratios):.3f}×")


def quantize() -> bool:
    """Bytes are those of reading x once and writing the codes."""
    scale = torch.tensor(0.01, device="cuda")
    kinds: dict[str, Callable[[torch.Tensor], object]] = {
        "tensor, given scale": partial(quantize_fp8, scale=scale),
        "tensor": quantize_fp8,
        "row": partial(quantize_fp8, scaling="row"),
        "block": partial(quantize_fp8, scaling="block"),
        "block of a weight": partial(quantize_fp8, scaling="block", weight=True),
    }
    table, shares = [], {}
    for m, k in (16384, 4096), (8192, 14336), (32768, 7168):
        x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
        copy = 4 * m * k / runner.measure(torch.clone, x).median_s
        for name, function in kinds.items():
            shares[name, m] = 3 * m * k / runner.measure(function, x).median_s / copy
        table.append(
            [f"{m}x{k}", f"{copy / 1e9:.0f}", *(f"{shares[name, m]:.0%}" for name in kinds)]
        )
    print_table(["bf16 M×K", "copy, GB/s", *kinds], table)
    worst = {name: min(v for key, v in shares.items() if key[0] == name) for name in kinds}
    claim = "85% of a copy's bandwidth"
    met = [print_target(v >= 0.85, f"{name}: {claim}", f"{v:.0%}") for name, v in worst.items()]
    return all(met)


def host() -> bool:
    def microseconds(function: Callable[[], object]) -> float:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(200):
            function()
        return (time.perf_counter() - began) / 200 * 1e6

    met, pair = [], partial(side_by_side, (16, 512, 512), fast=False)
    for scaling in Scaling:
        # Several sets, as a model's layers have their own addresses.
        pairs = [(pair(Scaling.TENSOR)[0], pair(scaling)[1]) for _ in range(4)]
        sides = [lambda side=side: [call() for call in side] for side in zip(*pairs, strict=True)]
        rounds = [[microseconds(side) / len(pairs) for side in sides] for _ in range(9)]
        theirs, ours = map(median, zip(*rounds, strict=True))
        claim = f"{scaling.value}: a call costs the host no more than torch._scaled_mm"
        met.append(print_target(ours <= theirs, claim, f"{ours:.1f} µs against {theirs:.1f}"))
    return all(met)


def start() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        command = ["runner", "workload=fp8_gemm", "sizes=[512,8192]", f"out={scratch}/out", "-m"]
        caches = ("RUNNER_CACHE", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
        environment = {**os.environ, **{name: f"{scratch}/{name}" for name in caches}}
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", *command], env=environment, check=True)
        seconds = time.perf_counter() - began
    return print_target(
        seconds <= 30, "two sizes with empty caches within 30 s", f"{seconds:.1f} s"
    )


def main() -> bool:
    sections = (burst, layers, accuracy, quantize, host, start)
    under_load = {f"sustained-{each.value}": partial(sustained, each.value) for each in Scaling}
    return run_sections({section.__name__: section for section in sections} | under_load, __doc__)


if __name__ == "__main__":
    sys.exit(not main())
