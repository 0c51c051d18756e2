"""The ways to run a step: eagerly, from a CUDA graph, compiled, or as a TensorRT engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from runner import Skip, progress, stage
from runner.files import scratch_folder

from ..common.cards import describe_gpu, is_nvidia
from ..common.graphs import NotCapturable, Replay
from ..common.tensorrt.build import BuildSettings, cached_engine, require_builder
from ..common.tensorrt.engine import Engine, Gpu
from ..common.tensorrt.library import find_library
from ..common.tensorrt.rules import EngineError
from .sources import Inputs
from .steps import Decode, Prefill, Step


@dataclass(frozen=True)
class Running:
    run: Callable[..., Any]
    #: What a call needs on a GPU, beyond the weights and the cache.
    working_bytes: int = 0
    fallback: str = ""
    close: Callable[[], None] = lambda: None


def require(runtime: str, device: torch.device, mode: str) -> None:
    """Raises Skip for what can be told before any model is loaded."""
    if runtime in ("graph", "tensorrt") and not is_nvidia(device):
        raise Skip("it needs an NVIDIA GPU")
    if runtime in ("graph", "tensorrt") and mode != "forward":
        raise Skip("it has no backward pass")
    if runtime == "tensorrt":
        require_builder(find_library("auto"))


def eager(step: Step, inputs: Inputs, device: torch.device) -> Running:
    return Running(step, _first_call(step, step, inputs, device))


def graph(step: Step, inputs: Inputs, device: torch.device) -> Running:
    working_bytes = _first_call(step, step, inputs, device)
    try:
        with stage("compile"):
            return Running(Replay(step, inputs.args, inputs.kwargs, step.restore), working_bytes)
    except NotCapturable as error:
        raise Skip(f"a CUDA graph can't capture this model: {error}") from None


def compiled(step: Step, inputs: Inputs, device: torch.device) -> Running:
    progress("compiling")
    run: Callable[..., Any] = torch.compile(step, dynamic=False)
    with stage("compile"):
        with _compiling() as fallbacks:
            _first_call(step, run, inputs, device)
        working_bytes = _first_call(step, run, inputs, device)
        if is_nvidia(device) and not torch.is_grad_enabled():
            try:
                run = Replay(run, inputs.args, inputs.kwargs, step.restore)
            except NotCapturable as error:
                fallbacks.append(f"it runs without a CUDA graph: {error}")
    return Running(run, working_bytes, "; ".join(fallbacks))


@contextmanager
def _compiling() -> Iterator[list[str]]:
    """Gives a list that then says where the compiler left work to Python."""
    from torch._dynamo.utils import counters
    from torch._inductor.exc import InvalidCxxCompiler

    before, fallbacks = Counter(counters["graph_break"]), list[str]()
    try:
        yield fallbacks
    except Exception as error:
        if isinstance(getattr(error, "inner_exception", error), InvalidCxxCompiler):
            raise Skip("torch.compile needs a C++ compiler on a CPU: install g++") from None
        raise
    if breaks := Counter(counters["graph_break"]) - before:
        first = next(iter(breaks)).strip().splitlines()[0]
        fallbacks.append(f"the compiler broke the graph, in {breaks.total()} places ({first})")


def tensorrt(step: Step, inputs: Inputs, device: torch.device) -> Running:
    if isinstance(step, Prefill | Decode):
        raise Skip("a model's cache doesn't export to ONNX")
    if missing := [name for name in ("onnx", "onnxscript") if not find_spec(name)]:
        raise Skip(f"{missing[0]} is not installed (pip install onnx onnxscript)")
    library = find_library("auto")
    expected, structure = tree_flatten(step(*inputs.args, **inputs.kwargs))
    outputs = [f"output_{index}" for index in range(len(expected))]
    engine = Engine(library, Gpu(device))
    with stage("compile"), scratch_folder() as folder:
        progress("exporting to ONNX")
        _export(step, inputs, outputs, str(folder / "model.onnx"))
        progress("building the engine")
        try:
            settings = BuildSettings([], describe_gpu(device), tf32=False)
            engine.load(cached_engine(library, folder / "model.onnx", settings))
        except EngineError as error:
            raise Skip(str(error)) from None

    def named(*args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return {n: t.contiguous() for n, t in _named(args, kwargs).items() if n in engine.inputs}

    def run(*args: Any, **kwargs: Any) -> Any:
        found = engine.run(named(*args, **kwargs))
        return tree_unflatten([found[name] for name in outputs], structure)

    engine.prepare(0, named(*inputs.args, **inputs.kwargs))
    return Running(run, engine.activation_bytes(0), close=engine.close)


def _named(args: Any, kwargs: Any) -> dict[str, Tensor]:
    tensors = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
    return {f"input_{index}": tensor for index, tensor in enumerate(tensors)}


def _export(step: Step, inputs: Inputs, outputs: list[str], file: str) -> None:
    try:
        torch.onnx.export(
            *(step.eval(), inputs.args, file),
            kwargs=inputs.kwargs,
            input_names=list(_named(inputs.args, inputs.kwargs)),
            output_names=outputs,
            opset_version=20,
            dynamo=True,
            external_data=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise Skip(f"the model doesn't export to ONNX: {cause}") from error


def _first_call(step: Step, run: Callable[..., Any], inputs: Inputs, device: torch.device) -> int:
    """Returns the memory that it took on a GPU."""
    if step.restore:
        step.restore()
    if device.type != "cuda":
        run(*inputs.args, **inputs.kwargs)
        return 0
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    run(*inputs.args, **inputs.kwargs)
    return torch.cuda.max_memory_allocated(device) - before


RUNTIMES = {run.__name__: run for run in (eager, graph, compiled, tensorrt)}
