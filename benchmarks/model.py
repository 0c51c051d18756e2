"""Whole models with random weights: the runner beside a plain script, and our quantized layers.

Arguments pick sections: plain, loop, quantized, other. A last one, out=DIR, keeps the runs.
With torchao installed, the last two take several minutes, as its rows are slow to compile.
"""

from __future__ import annotations

import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Any

import pandas as pd

import runner
from benchmarks.eager_script import CASES, keys_beside, series_ms, waiting_script
from benchmarks.plain_model import Pass, eager_decoding_ms, times_ms
from benchmarks.targets import print_table, print_target, run_sections
from runner.cli.main import main as command
from workloads.model.presets import PRESETS

EXAMPLE = Path(__file__).parents[1] / "examples" / "model"
LLAMA = {"model_type": "llama", **PRESETS["llama_8b"]}
#: Qwen2.5 7B's layout, for which nothing was tuned.
QWEN = {
    "model_type": "qwen2",
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
}
TOKENS_PER_S = {"fp8": 250, "nvfp4": 330}
TORCHAO = {"fp8": ["torchao fp8", "torchao fp8 weights"], "nvfp4": ["torchao int4"]}
#: By case and row: a time in ms, and a few words on its spread.
ScriptTimes = dict[tuple[str, str], tuple[float, str]]


def plain(out: str) -> bool:
    keys = ["workload=model", "precision=fp8", "sizes=1x512", f"out={out}"]
    with waiting_script(LLAMA) as script:
        start = time.perf_counter()
        beside = runner.run([*keys, *keys_beside(script)])
        took_s = time.perf_counter() - start
        processes = series_ms(script)
    command(["summary", beside.attrs["path"]])
    # Between the script's turns, the rows whose time the GPU sets read faster than usual.
    alone = runner.run(keys)
    command(["summary", alone.attrs["path"], "--parts"])
    rows = pd.concat([beside[beside["impl"] == "eager"], alone[alone["impl"] != "eager"]])
    ours = rows.set_index(["case", "impl"])["median_s"] * 1e3
    found = _eager_times(processes) | _graph_times()
    gaps = {key: ours[key] / ms - 1 for key, (ms, _) in found.items()}
    print_table(
        ["case", "row", "runner, ms", "script, ms", "gap", "the script's other times"],
        (
            [*key, f"{ours[key]:.2f}", f"{ms:.2f}", f"{gaps[key]:+.1%}", others]
            for key, (ms, others) in found.items()
        ),
    )
    are_close = all(abs(gap) <= 0.05 for gap in gaps.values())
    worst = f"at most {max(map(abs, gaps.values())):.1%}"
    is_quick = print_target(took_s <= 300, "bf16 and FP8 run within 5 minutes", f"{took_s:.0f} s")
    return print_target(are_close, "each time is within 5% of the script's", worst) and is_quick


def _eager_times(processes: list[dict[str, list[float]]]) -> ScriptTimes:
    found: ScriptTimes = {}
    for case in CASES:
        medians = [median(series[case]) for series in processes]
        low, *_, high = quantiles((ms for series in processes for ms in series[case]), n=10)
        apart = " and ".join(f"{ms:.2f}" for ms in medians)
        others = f"{apart} by process; 80% of calls from {low:.1f} to {high:.1f}"
        found[case, "eager"] = fmean(medians), others
    return found


def _graph_times() -> ScriptTimes:
    variants = [[Pass("bf16", case, "graph") for case in CASES]]
    variants += [[Pass(name, case, "compiled")] for case in CASES for name in ("bf16", "fp8")]
    found: ScriptTimes = {}
    for each, ms in times_ms(LLAMA, variants).items():
        row = "ours" if each.weights == "fp8" else each.runtime
        found[each.case, row] = ms.usual, f"{ms.one_stream:.2f} on one stream"
    return found


def quantized(layout: dict[str, Any]) -> bool:
    passes: list[Any] = [("decode", "compiled"), ("prefill", "eager", 2048)]
    variants = [[Pass(weights, *each) for each in passes] for weights in ("bf16", *TOKENS_PER_S)]
    rivals = TORCHAO if find_spec("torchao") else {}
    variants += [[Pass(name, "decode", "compiled")] for names in rivals.values() for name in names]
    times = times_ms(layout, variants, profiles=True)
    eager = eager_decoding_ms(layout, ["bf16", *TOKENS_PER_S])
    compiled, prefill = (
        {each.weights: ms.usual for each, ms in times.items() if each[1:3] == kind[:2]}
        for kind in passes
    )
    rate = {name: 1e3 / ms for name, ms in compiled.items()}
    print_table(
        ["weights", "compiled, tokens/s", "on one stream", "eager, ms", "eager prefill, ms"],
        (
            [
                name,
                *(f"{1e3 / ms:.0f}" for ms in reversed(times[Pass(name, "decode", "compiled")])),
                *(f"{ms[name]:.1f}" if name in ms else "" for ms in (eager, prefill)),
            ]
            for name in rate
        ),
    )
    ratios = [("fp8 prefill", prefill["bf16"] / prefill["fp8"], 1.6, "bf16")]
    ratios += [(f"eager {n}", eager["bf16"] / eager[n], 1, "bf16") for n in TOKENS_PER_S]
    ratios += [
        (n, rate[n] / max(map(rate.__getitem__, rivals[n])), 1.25, "torchao") for n in rivals
    ]
    met = [
        print_target(found >= least, f"{name} at {least}× {rival}", f"{found:.2f}×")
        for name, found, least, rival in ratios
    ]
    for name, least in TOKENS_PER_S.items() if layout is LLAMA else ():
        found = f"{rate[name]:.0f}, {rate[name] / rate['bf16']:.2f}× bf16"
        met.append(print_target(rate[name] >= least, f"{name} at {least} tokens/s", found))
    return all(met)


def loop(out: str) -> bool:
    """examples/model: tune a part alone, and swap it in."""
    part = runner.run(["--from", str(EXAMPLE / "part.yaml"), "--trust", f"out={out}"])
    command(["summary", part.attrs["path"], "--best"])
    swap = ["--from", str(EXAMPLE / "swap.yaml"), "--trust", f"out={out}"]
    swap.append(f"+workload.tuned.LlamaRMSNorm={part.attrs['path']}")
    gains = {}
    for runtime, layers in (("graph", 32), ("compiled", 4)):  # Each block takes long to compile.
        only = f"workload.only=[{runtime},triton]"
        rows = runner.run([*swap, f"workload.runtime={runtime}", f"workload.layers={layers}", only])
        command(["summary", rows.attrs["path"]])
        gains[runtime] = rows[rows["impl"] == "triton"].iloc[-1].get("runtime_speedup", 0)
    found = ", ".join(f"{gain:.2f}× over {runtime}" for runtime, gain in gains.items())
    return print_target(gains["graph"] > 1.02, "the swap speeds up decoding in a graph", found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = sys.argv.pop().removeprefix("out=") if sys.argv[-1].startswith("out=") else scratch
        sections = {section.__name__: partial(section, folder) for section in (plain, loop)}
        sections |= {"quantized": partial(quantized, LLAMA), "other": partial(quantized, QWEN)}
        sys.exit(not run_sections(sections, __doc__))
