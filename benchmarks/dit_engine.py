"""dit_engine on a GPU: the built-in model's rows, the cost of our timing, and freed memory.

python -m benchmarks.dit_engine [rows] [overhead] [memory] [--model large]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import torch
import yaml

import runner
from benchmarks.targets import print_table, print_target
from runner import Call, Problem
from workloads.common.tensorrt.library import find_library
from workloads.dit_engine import DitEngine
from workloads.dit_engine.engine_rows import EngineRows

CONFIG = Path(__file__).parents[1] / "conf/workload/dit_engine.yaml"
ROUNDS = 3
LOOP_CALLS = 20
MIB = 2**20


def rows(model: str) -> bool:
    frame = runner.run(["workload=dit_engine", "device=cuda", f"workload.model={model}"])
    impls = ("eager", "compile", "cuda_graph", "engine")
    table = []
    for size, group in frame.groupby("size", sort=False):
        found = [group[group["impl"] == impl].iloc[0] for impl in impls]
        times = [
            f"{r['median_s'] * 1e3:.2f}" if r["status"] == "ok" else r["status"] for r in found
        ]
        table.append([size, *times, *(f"{r['error']:.1e}" for r in found)])
    print_table(["L", *(f"{i}, ms" for i in impls), *(f"{i} error" for i in impls)], table)
    right = int((frame["status"] == "ok").sum())
    return print_target(
        right == len(frame), "outputs match torch at every L", f"{right} of {len(frame)} rows"
    )


def overhead(model: str) -> bool:
    table, gaps = [], []
    with built_in_engine(model) as (engine_rows, bind):
        for length in (32, 1024, 4096):
            call = bind(length)
            assert engine_rows.engine is not None
            ours, bare, launch = [], [], []
            for _ in range(ROUNDS):
                ours.append(runner.measure(call.run, timer="wall", cache="warm").median_s)
                bare.append(bare_loop(engine_rows.engine.context, LOOP_CALLS)[1])
                launch.append(bare_loop(engine_rows.engine.context, 1)[0])
            gap = median(ours) / median(bare) - 1
            gpu_bound = median(launch) < median(bare) / 2
            if gpu_bound:
                gaps.append(gap)
            times = [f"{median(samples) * 1e3:.2f}" for samples in (ours, bare, launch)]
            table.append([length, *times, f"{gap:+.1%}", "GPU" if gpu_bound else "host"])
    print_table(["L", "ours, ms", "bare loop, ms", "launch, ms", "gap", "bottleneck"], table)
    return print_target(
        bool(gaps) and max(map(abs, gaps)) <= 0.03,
        "within 3% of a bare execute_async_v3 loop where the GPU is the bottleneck",
        ", ".join(f"{gap:+.1%}" for gap in gaps) or "it never is",
    )


def memory(model: str) -> bool:
    torch.zeros(1, device="cuda")
    start, held, left = used_bytes(), [], []
    for _ in range(11):
        with built_in_engine(model) as (_, bind):
            bind(1024).run()
            held.append(used_bytes() - start)
        left.append(used_bytes() - start)
    print_table(
        ["engine", *map(str, range(len(left)))],
        [
            [name, *(size // MIB for size in sizes)]
            for name, sizes in (("MiB while loaded", held), ("MiB once closed", left))
        ],
    )
    return print_target(
        left[-1] <= left[0],
        "after ten engines in turn, device memory is back where it began",
        f"{(left[-1] - left[0]) / MIB:+.0f} MiB; "
        f"engine 0, which starts TensorRT, leaves {left[0] / MIB:.0f} MiB",
    )


@contextmanager
def built_in_engine(model: Any) -> Iterator[tuple[EngineRows, Callable[[int], Call]]]:
    workload = DitEngine(
        model=model, inputs=yaml.safe_load(CONFIG.read_text())["workload"]["inputs"]
    )
    workload.device, workload.precision, workload.seed = torch.device("cuda", 0), "bf16", 0
    engine_rows = workload.implementations()["engine"]
    assert isinstance(engine_rows, EngineRows)

    def bind(length: int) -> Call:
        problem = Problem((length,), "bf16")
        return engine_rows.bind(problem, workload.case(problem))

    with closing(engine_rows):
        engine_rows.load()
        yield engine_rows, bind


def bare_loop(context: Any, calls: int) -> tuple[float, float]:
    """Seconds per call until all are launched, and until all are done, with none of our code."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    context.execute_async_v3(stream.cuda_stream)
    stream.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        context.execute_async_v3(stream.cuda_stream)
    launched = time.perf_counter()
    stream.synchronize()
    return (launched - start) / calls, (time.perf_counter() - start) / calls


def used_bytes() -> int:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free


def main() -> int:
    parts = {part.__name__: part for part in (rows, overhead, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--model", default="large", choices=["tiny", "small", "large"])
    args = parser.parse_args()
    if not set(args.parts) <= parts.keys():
        parser.error(f"the parts are {', '.join(parts)}")
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA GPU")
    title = find_library("auto").title
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {title}, {args.model} model")
    met = [parts[name](args.model) for name in args.parts or parts]
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
