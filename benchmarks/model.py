"""workload=model on the 8B preset, beside a plain script that shares no code with it.

Arguments pick sections: plain, loop. A last one, out=DIR, keeps the runs.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

import runner
from benchmarks.targets import print_table, print_target, run_sections
from runner.cli.main import main as command
from runner.kernels import quantize_model
from workloads.model.presets import PRESETS

CONTEXT = 512
EXAMPLE = Path(__file__).parents[1] / "examples" / "model"


def wall_ms(call: Callable[[], object], before: Callable[[], object]) -> float:
    times = []
    for _ in range(30):
        before()
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return median(times[5:]) * 1e3


def graphed(call: Callable[[], object], before: Callable[[], object]) -> Callable[[], object]:
    for _ in range(2):
        before()
        call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return graph.replay


def plain_times(model: Any, rows: dict[str, str]) -> dict[tuple[str, str], float]:
    prompt = torch.randint(1000, (1, CONTEXT), device="cuda")
    token, cache = (
        prompt[:, :1].clone(),
        StaticCache(config=model.config, max_cache_len=CONTEXT + 8),
    )
    model(prompt, past_key_values=cache)

    def rewind() -> None:
        for layer in cache.layers:
            layer.cumulative_length.fill_(CONTEXT)

    def prefill() -> Any:
        return model(prompt, logits_to_keep=1)

    def decode() -> Any:
        return model(token, past_key_values=cache, logits_to_keep=1).logits

    times = {}
    for case in (prefill, decode):
        for row, runtime in rows.items():
            call = torch.compile(case, dynamic=False) if runtime == "compiled" else case
            call = call if runtime == "eager" else graphed(call, rewind)
            times[case.__name__, row] = wall_ms(call, rewind)
    return times


@torch.no_grad()
def plain(out: str) -> bool:
    start = time.perf_counter()
    rows = runner.run(["workload=model", "precision=fp8", f"sizes=1x{CONTEXT}", f"out={out}"])
    took_s = time.perf_counter() - start
    command(["summary", rows.attrs["path"], "--parts"])
    with torch.device("cuda"):
        config = LlamaConfig(**PRESETS["llama_8b"])
        model = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).eval()
    times = plain_times(model, {name: name for name in ("eager", "graph", "compiled")})
    times |= plain_times(quantize_model(model, "fp8"), {"ours": "compiled"})
    ours = rows.set_index(["case", "impl"])["median_s"] * 1e3
    gaps = {key: ours[key] / time - 1 for key, time in times.items()}
    print_table(
        ["case", "row", "plain script, ms", "runner, ms", "gap"],
        ([*key, f"{times[key]:.2f}", f"{ours[key]:.2f}", f"{gaps[key]:+.1%}"] for key in times),
    )
    are_close = all(abs(gap) <= 0.05 for gap in gaps.values())
    worst = f"at most {max(map(abs, gaps.values())):.1%}"
    is_quick = print_target(took_s <= 300, "bf16 and FP8 run within 5 minutes", f"{took_s:.0f} s")
    return print_target(are_close, "each time is within 5% of the script's", worst) and is_quick


def loop(out: str) -> bool:
    """examples/model: tune a part alone, and swap it in."""
    part = runner.run(["--from", str(EXAMPLE / "part.yaml"), "--trust", f"out={out}"])
    command(["summary", part.attrs["path"], "--best"])
    swap = ["--from", str(EXAMPLE / "swap.yaml"), "--trust", f"out={out}"]
    swap.append(f"+workload.tuned.LlamaRMSNorm={part.attrs['path']}")
    gains = {}
    for runtime in ("graph", "compiled"):
        only = f"workload.only=[eager,{runtime},triton]"
        rows = runner.run([*swap, f"workload.runtime={runtime}", only])
        print(rows)
        gains[runtime] = rows[rows["impl"] == "triton"].iloc[-1].get("runtime_speedup", 0)
    found = ", ".join(f"{gain:.2f}× over {runtime}" for runtime, gain in gains.items())
    return print_target(gains["graph"] > 1.02, "the swap speeds up decoding in a graph", found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = sys.argv.pop().removeprefix("out=") if sys.argv[-1].startswith("out=") else scratch
        sections = {section.__name__: partial(section, folder) for section in (plain, loop)}
        sys.exit(not run_sections(sections, __doc__))
