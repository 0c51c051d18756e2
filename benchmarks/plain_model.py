"""Times a language model as a plain script would. Its timing shares no code with the runner.

Each variant has a process of its own. All compile at once, and are then timed one at a time.
"""

from __future__ import annotations

import gc
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks.model_profile import Call, host_ms, print_kernels
from runner.kernels import quantize_model

_SHARED: list[Any] = []


class Pass(NamedTuple):
    #: bf16, fp8, nvfp4, or one of torchao's recipes.
    weights: str
    #: prefill or decode.
    case: str
    #: eager, graph or compiled.
    runtime: str
    tokens: int = 512


class Times(NamedTuple):
    """All graphs can replay more slowly once their process has worked on a second stream.

    Most programs have: torch's recipe for a graph warms up on one, as does `reduce-overhead`.
    """

    one_stream: float
    usual: float


def times_ms(
    layout: dict[str, Any], variants: list[list[Pass]], *, profiles: bool = False
) -> dict[Pass, Times]:
    """The passes of one variant have the same weights."""
    context = multiprocessing.get_context("spawn")
    shared = context.Lock(), context.Barrier(len(variants))
    with ProcessPoolExecutor(len(variants), context, _share, shared) as pool:
        found = pool.map(partial(_measure, layout, profiles), variants)
        return {key: ms for times in found for key, ms in times.items()}


def _share(*shared: Any) -> None:
    _SHARED[:] = shared


@torch.no_grad()
def _measure(layout: Any, profiles: bool, passes: list[Pass]) -> dict[Pass, Times]:
    (turn, all_ready), start = _SHARED, time.perf_counter()
    try:
        with turn:  # There is no room for all of them in bf16.
            model = build(layout, passes[0].weights)
            torch.cuda.empty_cache()
        calls = {each: prepare(model, each) for each in passes}
        torch.cuda.synchronize()
        print(f"{passes[0].weights} is ready after {time.perf_counter() - start:.0f} s", flush=True)
    finally:
        all_ready.wait()
    with turn:
        first = {each: _wall_ms(*call) for each, call in calls.items()}
        for stream in [torch.cuda.Stream(), torch.cuda.current_stream()] * 50:
            with torch.cuda.stream(stream):
                torch.zeros(1, device="cuda")
        later = {
            # The slower state comes and goes, and a short step could miss it.
            each: _wall_ms(*call, least_s=1 if each.case == "decode" else 0)
            for each, call in calls.items()
        }
    for each, ms in later.items():
        print(*each, f"takes {ms:.2f} ms", flush=True)
    if profiles:
        with turn:
            for each, call in calls.items():
                print_kernels(" ".join(map(str, each)), *call)
    return {each: Times(first[each], later[each]) for each in passes}


@torch.no_grad()
def eager_decoding_ms(layout: dict[str, Any], weights: list[str]) -> dict[str, float]:
    """In turns in one process. The host is the limit, and its speed differs between processes."""
    models = {name: build(layout, name) for name in weights}
    calls = {name: prepare(models[name], Pass(name, "decode", "eager")) for name in weights}
    rounds = [{name: call_ms(*calls[name]) for name in weights} for _ in range(50)]
    for name in weights:
        inside, outside = host_ms(models[name], *calls[name])
        print(f"{name} costs the host {inside:.2f} ms in linear layers, {outside:.2f} elsewhere")
    models.clear()
    calls.clear()
    gc.collect()
    torch.cuda.empty_cache()
    return {name: median(times[name] for times in rounds) for name in weights}


def build(layout: dict[str, Any], weights: str) -> Any:
    with torch.device("cuda"):
        config = transformers.AutoConfig.for_model(**layout)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    if weights in ("fp8", "nvfp4"):
        quantize_model(model, weights)
    elif weights != "bf16":
        from torchao import quantization as ao

        recipes = {
            "torchao fp8": ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerRow()),
            "torchao fp8 weights": ao.Float8WeightOnlyConfig(),
            "torchao int4": ao.Int4WeightOnlyConfig(int4_packing_format="tile_packed_to_4d"),
        }
        ao.quantize_(model.model, recipes[weights])
    return model


def prepare(model: Any, asked: Pass) -> tuple[Call, Call]:
    """The call, and what must come before it."""
    prompt = torch.randint(1000, (1, asked.tokens), device="cuda")
    token, layers = prompt[:, :1].clone(), []
    if asked.case == "decode":
        cache = transformers.StaticCache(config=model.config, max_cache_len=asked.tokens + 8)
        model(prompt, past_key_values=cache, logits_to_keep=1)
        layers = cache.layers

    def rewind() -> None:
        for layer in layers:
            layer.cumulative_length.fill_(asked.tokens)

    def prefill() -> Any:
        return model(prompt, logits_to_keep=1)

    def decode() -> Any:
        return model(token, past_key_values=cache, logits_to_keep=1).logits

    call: Call = decode if asked.case == "decode" else prefill
    if asked.runtime == "compiled":
        call = torch.compile(call, dynamic=False, fullgraph=True)
    for _ in range(2):
        rewind()
        call()
    if asked.runtime == "eager":
        return call, rewind
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    vars(graph)["call"] = call  # It holds the tensors that the graph reads.
    return graph.replay, rewind


def _wall_ms(call: Call, before: Call, least_s: float = 0) -> float:
    times: list[float] = []
    while len(times) < 25 or sum(times) < least_s * 1e3:
        times.append(call_ms(call, before))
    return median(times[5:])


def call_ms(call: Call, before: Call) -> float:
    before()
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3
