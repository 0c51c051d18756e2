"""Our attention beside cuDNN's. Arguments pick sections: burst, layers, captured, presets."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.attention import SDPBackend

import runner
from benchmarks.attention_capture import capture
from benchmarks.targets import print_table, print_target, run_sections
from runner.kernels import attention
from runner.kernels.attention8.plan import pays
from workloads.attention.inputs import Shape, draw
from workloads.attention.reference import reference
from workloads.attention.rows import Torch, implementations
from workloads.attention.workload import shape_of

#: The least gain over cuDNN by the number of tokens, with 32 heads of 128.
TARGETS = {1024: 1.0, 4096: 1.35, 16384: 1.3}
LEAST_COSINE = 0.998
SIZE = "batch×heads×kv×queries×keys×width"

cudnn = Torch(SDPBackend.CUDNN_ATTENTION).attend


def compare(*overrides: str) -> pd.DataFrame:
    """Print both rows of the workload side by side, and return ours."""
    with tempfile.TemporaryDirectory() as scratch:
        rows = "workload.only=[cudnn,ours]"
        frame = runner.run(
            ["workload=attention", "precision=fp8", rows, f"out={scratch}", *overrides]
        )
    is_ok = frame["status"] == "ok"
    pairs = frame[is_ok.groupby([frame["job"], frame["size"]]).transform("all")]
    theirs, ours = (pairs[pairs["impl"] == name] for name in ("cudnn", "ours"))
    print_table(
        [SIZE, "mask", "cuDNN µs", "ours µs", "TFLOPS", "gain", "cosine"],
        [
            [
                row["size"],
                "causal" if row["case"] == "causal" else "none",
                *(f"{seconds * 1e6:.0f}" for seconds in (their_s, row["median_s"])),
                f"{row['rate']:.0f}",
                f"{row['speedup']:.2f}×",
                f"{row['cosine']:.4f}",
            ]
            for their_s, row in zip(theirs["median_s"], ours.to_dict("records"), strict=True)
        ],
    )
    if not is_ok.all():
        sys.exit(frame[~is_ok][["size", "impl", "status", "reason"]].to_string())
    return ours


def meets_targets(method: str, gains: list[float]) -> bool:
    met = [
        print_target(
            round(gain, 2) >= target, f"{method}, {tokens:,} tokens: {target}×", f"{gain:.2f}×"
        )
        for (tokens, target), gain in zip(TARGETS.items(), gains, strict=True)
    ]
    return all(met)


def meets_cosine(inputs: str, worst: float) -> bool:
    claim = f"cosine to fp64 on {inputs} inputs at least {LEAST_COSINE}"
    return print_target(worst >= LEAST_COSINE, claim, f"{worst:.4f}")


def burst() -> bool:
    ours = compare(f"sizes={list(TARGETS)}")
    is_fast = meets_targets("burst", list(ours["speedup"]))
    return meets_cosine("random", ours["cosine"].min()) and is_fast


def presets() -> bool:
    """Has no target, and runs only when named."""
    presets = (f"attention_{name}" for name in ("image", "video", "prefill", "decode"))
    compare(f"sizes={','.join(presets)}", "iterations=quick")
    return True


def graph_of(attend: Callable[..., Tensor], inputs: list[tuple[Tensor, ...]]) -> Callable[[], None]:
    attend(*inputs[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for layer in inputs:
            attend(*layer)
    return graph.replay


def seconds_per_replay(replay: Callable[[], None], count: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / count


def layers() -> bool:
    """Without the runner: a CUDA graph of layers with inputs of their own, replayed at length."""
    cases = [(shape_of((tokens,)), False) for tokens in TARGETS]
    cases += [(Shape(16, 32, 8, 512, 512, 128), True), (Shape(4, 32, 8, 4096, 4096, 128), True)]
    cases += [(Shape(1, 28, 4, 1100, 1100, 128), True)]
    # Nothing was tuned on these.
    cases += [(Shape(3, 28, 4, 5000, 5000, 128), True)]
    cases += [
        (Shape(2, 20, 20, 1300, 1300, 128), False),
        (Shape(2, 20, 20, 7001, 7001, 128), False),
    ]
    rows = implementations(torch.device("cuda"))
    rivals: dict[str, Any] = {name: rows[name] for name in ("fa3", "fa3_fp8") if name in rows}
    for row in rivals.values():
        row.load()
    kernels = [cudnn, *(row.attend for row in rivals.values()), attention]
    table, gains, depth = [], [], 4
    for shape, causal in cases:
        inputs = [draw(shape, torch.bfloat16, "cuda") for _ in range(depth)]
        graphs = [graph_of(partial(f, causal=causal), inputs) for f in kernels]
        # Turns of about 0.2 s reach the power cap.
        count = round(0.2 / seconds_per_replay(graphs[0], 2)) + 1
        turns = [[seconds_per_replay(graph, count) / depth for graph in graphs] for _ in range(3)]
        times = [median(each) for each in zip(*turns, strict=True)]
        gains.append(times[0] / times[-1])
        exact, *others = (f(*inputs[0], causal=causal).float() for f in kernels)
        errors = " / ".join(f"{(other - exact).norm() / exact.norm():.3f}" for other in others)
        path = "8 bits" if pays(inputs[0][0].shape, inputs[0][1].shape, causal) else "cuDNN"
        figures = [
            *(f"{seconds * 1e6:.0f}" for seconds in times),
            path,
            f"{gains[-1]:.2f}×",
            errors,
        ]
        table.append(["x".join(map(str, shape)), "causal" if causal else "none", *figures])
    names = [f"{name} µs" for name in ("cuDNN", *rivals, "ours")]
    print_table([SIZE, "mask", *names, "path", "gain", "errors"], table)
    return meets_targets("graph of layers", gains[: len(TARGETS)])


def captured() -> bool:
    """Without a network, set CAPTURED_QKV to a file from benchmarks.attention_capture."""
    path = os.environ.get("CAPTURED_QKV")
    tensors = load_file(path) if path else capture()
    table, cosines = [], []
    for layer in sorted({name.rpartition(".")[0] for name in tensors}):
        inputs = [tensors[f"{layer}.{name}"].cuda() for name in "qkv"]
        exact, ours = (
            reference(*inputs, causal=True),
            attention(*inputs, causal=True, quantize=True).double(),
        )
        cosines.append(float(torch.cosine_similarity(exact.flatten(), ours.flatten(), 0)))
        by_head = torch.cosine_similarity(exact.flatten(2), ours.flatten(2), 2)
        error = (ours - exact).norm() / exact.norm()
        table.append([layer, f"{error:.3f}", f"{cosines[-1]:.4f}", f"{by_head.min():.4f}"])
    print_table(["", "error", "cosine", "of the worst head"], table)
    return meets_cosine("captured", min(cosines))


def main() -> bool:
    sections = [burst, layers, captured] + [presets] * (len(sys.argv) > 1)
    return run_sections({section.__name__: section for section in sections}, __doc__)


if __name__ == "__main__":
    sys.exit(not main())
