"""Our default reading beside do_bench, do_bench_cudagraph and torch.utils.benchmark.

Arguments pick sections: fresh_runs, spins, gemms, layers, cost.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch
from torch.autograd import DeviceType
from torch.utils import benchmark
from triton.testing import do_bench, do_bench_cudagraph

import runner
from benchmarks.targets import print_table, print_target, run_sections
from runner.measurement.device.spin import KNOWN_LENGTH, spin

GPU = torch.device("cuda", 0)
SIZES = (512, 1024, 2048, 4096, 8192)
Kernel = Callable[[], Any]

#: Each takes a kernel and returns microseconds.
METHODS: dict[str, Callable[[Kernel], float]] = {
    "runner": lambda kernel: runner.measure(kernel, device="cuda").median_s * 1e6,
    "do_bench": lambda kernel: do_bench(kernel, return_mode="median") * 1e3,
    "do_bench_cudagraph": lambda kernel: do_bench_cudagraph(kernel, return_mode="median") * 1e3,
    "torch.utils.benchmark": lambda kernel: (
        benchmark.Timer("kernel()", globals={"kernel": kernel}).blocked_autorange().median * 1e6
    ),
}


def fp8_gemm(*shape: int) -> Kernel:
    m, n, k = shape if len(shape) == 3 else shape * 3
    x, w = (torch.randn(rows, k, device=GPU).to(torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device=GPU)
    return partial(torch._scaled_mm, x, w.t(), one, one, out_dtype=torch.bfloat16)


def copy(count: int) -> Kernel:
    return partial(torch.clone, torch.randint(256, (count,), dtype=torch.uint8, device=GPU))


def rows_of(*overrides: str) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as out:
        return runner.run([*overrides, f"out={out}"])


def cool_down() -> None:
    """So that no method inherits the power cap from the one before."""
    time.sleep(0.15)


def independent_cupti_us(kernel: Kernel, cold: bool) -> tuple[float, float]:
    """A call's span and its kernels' summed durations, with none of the runner's code.

    They differ where cuBLAS clears a workspace first, as the GPU pauses between the two.
    """
    # A square GEMM writes as much as it reads, and so does this.
    source, target = torch.ones(2, 2**25 if cold else 1, device=GPU)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.cuda._sleep(20_000_000)  # The host queues all the calls behind this.
        for _ in range(20):
            torch.neg(source, out=target)
            kernel()
    events = (event for event in profile.events() if event.device_type == DeviceType.CUDA)
    calls: list[list[Any]] = []
    for event in sorted(events, key=lambda event: event.time_range.start):
        if "neg_kernel" in event.name:
            calls.append([])
        elif calls:
            calls[-1].append(event.time_range)
    spans = [call[-1].end - call[0].start for call in calls]
    return median(spans), median(sum(part.end - part.start for part in call) for call in calls)


def check_spins() -> bool:
    lengths = (0, 2, 10, 100, 1000)
    kernels = [partial(spin, KNOWN_LENGTH, length * 1e-6, GPU) for length in lengths]
    readings = {name: [method(kernel) for kernel in kernels] for name, method in METHODS.items()}
    print_table(
        ["spin, µs", *METHODS],
        ([n, *(f"{read[i]:.2f}" for read in readings.values())] for i, n in enumerate(lengths)),
    )
    ours = readings["runner"]
    errors = {true: read - ours[0] - true for true, read in zip(lengths[1:], ours[1:], strict=True)}
    return print_target(
        all(abs(error) <= max(0.01 * true, 0.1) for true, error in errors.items()),
        "the reading less the empty kernel's is within 1% or 0.1 µs",
        ", ".join(f"{error:+.3f} µs" for error in errors.values()),
    )


def check_gemms() -> bool:
    rows, gaps = [], []
    for n in SIZES:
        kernel, row = fp8_gemm(n), [str(n)]
        for cache in ("cold", "warm"):
            rounds = []
            for _ in range(3):
                cool_down()
                ours = runner.measure(kernel, cache=cache).median_s * 1e6
                cool_down()
                rounds.append((ours, *independent_cupti_us(kernel, cold=cache == "cold")))
            ours, span, summed = map(median, zip(*rounds, strict=True))
            gaps.append((abs(ours / span - 1), abs(ours / summed - 1)))
            row += [f"{span:.2f} ({summed:.2f})", f"{ours:.2f}"]
        for method in list(METHODS.values())[1:]:
            cool_down()
            row.append(f"{method(kernel):.2f}")
        rows.append(row)
    ours_headings = ["CUPTI, cold", "runner, cold", "CUPTI, warm", "runner, warm"]
    print_table(["FP8 GEMM, µs", *ours_headings, *list(METHODS)[1:]], rows)
    from_span, from_sum = map(max, zip(*gaps, strict=True))
    measured = f"at most {from_span:.1%}, and {from_sum:.1%} from the summed kernels in brackets"
    return print_target(from_span <= 0.03, "within 3% of CUPTI's span", measured)


def per_layer_us(layers: list[Kernel]) -> float:
    """The time per layer of a CUDA graph, in which each has its own inputs and output."""
    graph = torch.cuda.CUDAGraph()
    layers[0]()
    with torch.cuda.graph(graph):
        outputs = [layer() for layer in layers]
    times = []
    for _ in range(15):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(6_000_000)  # Rests the card, and hides the launch.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / len(outputs))
    return median(times)


def check_layers() -> bool:
    gemms = ["1x6144x4096", "16x28672x4096", "64x4096x14336", "2048x2048x2048"]
    copies = [str(mebibytes * 2**20) for mebibytes in (16, 64)]
    # Those were among the shapes that the eviction was fitted on. These were not.
    others = ["256x14336x4096", "768x5120x2560", "4096x2048x2048", str(24 * 2**20)]
    gemms, copies = gemms + others[:-1], copies + others[-1:]
    table, gaps = [], {}
    for make, sizes, overrides in (
        (fp8_gemm, gemms, ["workload=gemm", "precision=fp8"]),
        (copy, copies, ["workload=memory_copy"]),
    ):
        rows = rows_of(*overrides, f"sizes=[{','.join(sizes)}]")
        for size, row_s in zip(sizes, rows["median_s"], strict=True):
            layers = [make(*map(int, size.split("x"))) for _ in range(48)]
            cool_down()
            true, alone = per_layer_us(layers), METHODS["runner"](layers[0])
            readings = row_s * 1e6, alone, METHODS["do_bench"](layers[0])
            gaps[size] = max(abs(reading / true - 1) for reading in readings[:2])
            name = f"cuBLAS {size}" if "x" in size else f"copy of {int(size) >> 20} MiB"
            table.append(
                [name, f"{true:.2f}", *(f"{r:.2f} ({r / true - 1:+.1%})" for r in readings)]
            )
    print_table(["µs", "per layer", "a run's row", "runner.measure", "do_bench"], table)
    elsewhere, fitted = max(gaps.pop(size) for size in others), max(gaps.values())
    found = f"at most {fitted:.1%}, and {elsewhere:.1%} on the four other shapes"
    return print_target(fitted <= 0.05, "within 5% of a layer's cost on six shapes", found)


def check_cost() -> bool:
    def cost_ms(method: Callable[[Kernel], float], kernel: Kernel) -> float:
        cool_down()
        start = time.perf_counter()
        method(kernel)
        return (time.perf_counter() - start) * 1e3

    costs = {}
    for n in SIZES:
        kernel = fp8_gemm(n)
        methods = (METHODS["runner"], METHODS["do_bench"])
        costs[n] = [median(cost_ms(method, kernel) for _ in range(5)) for method in methods]
    # The first case of a process also pays for starting CUPTI.
    rows = rows_of("workload=fp8_gemm", f"sizes=[256,{','.join(map(str, SIZES))}]")
    rows = rows[rows["impl"] == "cublas"][1:]
    row_ms = rows["sampling_s"] * 1e3
    checked = zip(row_ms, rows["samples"], rows["verified_calls"], strict=True)
    print_table(
        ["cost, ms", "runner.measure", "do_bench", "a run's row", "its samples", "verified"],
        (
            [n, *(f"{value:.0f}" for value in (*costs[n], *row))]
            for n, row in zip(SIZES, checked, strict=True)
        ),
    )
    alone_ms, do_bench_ms = zip(*costs.values(), strict=True)
    met = []
    for name, ours in ("runner.measure", alone_ms), ("a run's row", row_ms):
        most, worst = max(ours), max(a / b for a, b in zip(ours, do_bench_ms, strict=True))
        met.append(print_target(most <= 100, f"{name} costs at most 0.1 s", f"{most:.0f} ms"))
        met.append(print_target(worst <= 1, "and no more than do_bench", f"at most {worst:.2f}×"))
    return all(met)


def check_fresh_runs() -> bool:
    with tempfile.TemporaryDirectory() as out:
        frame = runner.run(["workload=gemm", "precision=fp8", "repeats=5", f"out={out}"])
        lines = Path(frame.attrs["path"], "results.jsonl").read_text().splitlines()
    medians: dict[str, list[float]] = {}
    for row in map(json.loads, lines):
        medians.setdefault(row["size"], []).append(median(row["samples_s"]) * 1e6)
    spreads = {size: max(times) / min(times) - 1 for size, times in medians.items()}
    print_table(
        ["five fresh processes", "fastest, µs", "slowest, µs", "spread"],
        ([s, f"{min(t):.2f}", f"{max(t):.2f}", f"{spreads[s]:.1%}"] for s, t in medians.items()),
    )
    worst = max(spreads.values())
    return print_target(worst <= 0.02, "fresh runs agree within 2%", f"at most {worst:.1%}")


def main() -> bool:
    # Fresh runs come first, while this process is not yet on the GPU.
    checks = (check_fresh_runs, check_spins, check_gemms, check_layers, check_cost)
    sections = {check.__name__.removeprefix("check_"): check for check in checks}
    return run_sections(sections, __doc__)


if __name__ == "__main__":
    sys.exit(not main())
