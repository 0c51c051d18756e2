"""The built-in model with seeded weights: its reference, its torch rows and its ONNX file."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import inspect
import logging
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn

from runner import Call, Case, Findings, Implementation, Problem, Skip, cache_dir, stage

from ..common.graphs import Replay
from ..common.tensorrt.shapes import sized
from . import model
from .fills import seeded

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "tf32": torch.float32,
    "fp32": torch.float32,
}
TOLERANCES = {"bf16": 3e-2, "fp16": 5e-3, "tf32": 5e-3, "fp32": 1e-4}

log = logging.getLogger(__name__)


class BuiltinDit:
    """One set of weights, kept on the host and lent to each implementation in turn."""

    def __init__(self, size: str, precision: str, seed: int) -> None:
        self.architecture = model.ARCHITECTURES[size]
        self.size, self.dtype, self.seed = size, DTYPES[precision], seed
        self._wide_module: model.Dit | None = None

    def module(self, device: torch.device, dtype: torch.dtype | None = None) -> model.Dit:
        dit = self._skeleton()
        weights = {name: w.to(device).to(dtype or self.dtype) for name, w in self._weights.items()}
        dit.load_state_dict(weights, assign=True)
        return dit.to(device).eval().requires_grad_(False)

    def reference(self, *inputs: Tensor) -> Tensor:
        """The same weights, computed in twice the bits. They stay on the device for the next."""
        if self._wide_module is None:
            wider = torch.float64 if self.dtype == torch.float32 else torch.float32
            self._wide_module = self.module(inputs[0].device, wider)
        return self._wide_module(*inputs)

    def free_reference(self) -> None:
        """Leave the device's memory to the next implementation's compiler or builder."""
        self._wide_module = None

    def onnx_file(self) -> Path:
        """The exported model, with L left open. Exported if the cache lacks it."""
        for package in ("onnx", "onnxscript"):
            if importlib.util.find_spec(package) is None:
                raise Skip(f"{package} is not installed (pip install onnx onnxscript)")
        source = inspect.getsource(model) + Path(__file__).read_text()
        recipe = repr((source, self.architecture, self.dtype, self.seed, torch.__version__))
        key = hashlib.sha256(recipe.encode()).hexdigest()[:32]
        folder = cache_dir("dit_engine") / f"{self.size}-{key}"
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                log.info("Exporting the %s model to %s", self.size, folder)
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                with stage("export"):
                    self._export(partial / "dit.onnx")
                partial.rename(folder)
        return folder / "dit.onnx"

    def _export(self, file: Path) -> None:
        length = torch.export.Dim("L")
        torch.onnx.export(
            self.module(torch.device("cpu")),
            example_inputs(48, torch.device("cpu")),
            file,
            input_names=list(model.INPUTS),
            output_names=[model.OUTPUT],
            dynamic_shapes=[
                {template.index("L"): length} if "L" in template else None
                for template in model.INPUTS.values()
            ],
            opset_version=20,
            dynamo=True,
            optimize=True,  # removes the sequence operators, which TensorRT lacks
            external_data=True,  # an ONNX file itself holds at most 2 GB
            verbose=False,
        )

    def _skeleton(self) -> model.Dit:
        with torch.device("meta"):
            return model.Dit(self.architecture)

    @functools.cached_property
    def _weights(self) -> Mapping[str, Tensor]:
        def draw(name: str, shape: Sequence[int]) -> Tensor:
            # Unit gain, and no gate at zero as in a fresh DiT: every layer shows in the output.
            values = torch.randn(shape, generator=seeded(self.seed, name))
            return values.div_(shape[-1] ** 0.5).to(self.dtype)

        shapes = {name: weight.shape for name, weight in self._skeleton().named_parameters()}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return dict(zip(shapes, pool.map(draw, shapes, shapes.values()), strict=True))


def example_inputs(length: int, device: torch.device) -> tuple[Tensor, ...]:
    return tuple(torch.ones(sized(shape, length), device=device) for shape in model.INPUTS.values())


class Eager(Implementation):
    def __init__(self, dit: BuiltinDit, device: torch.device, precision: str) -> None:
        self._dit, self._device, self._precision = dit, device, precision
        self._module: model.Dit | None = None

    def load(self) -> None:
        if self._precision == "tf32" and not _has_ampere_types(self._device):
            raise Skip("tf32 needs a GPU of compute capability 8.0 or more")
        self._module = self._dit.module(self._device)

    def bind(self, problem: Problem, case: Case) -> Call:
        self._set_switches()
        runtime = {"runtime": f"torch {torch.__version__}"}
        return Call(
            lambda: self._run(*case.inputs),
            emulated=self._precision == "bf16"
            and self._device.type == "cuda"
            and not _has_ampere_types(self._device),
            report=lambda: Findings(metrics=runtime),
        )

    def close(self) -> None:
        self._module = None
        self._dit.free_reference()

    def _set_switches(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = self._precision == "tf32"

    def _run(self, *inputs: Tensor) -> dict[str, Tensor]:
        assert self._module is not None
        return {model.OUTPUT: self._module(*inputs)}


class Compiled(Eager):
    """`torch.compile` of the block: one compilation serves every block and every length."""

    def __init__(
        self, dit: BuiltinDit, device: torch.device, precision: str, tuned_length: int
    ) -> None:
        super().__init__(dit, device, precision)
        # Dynamo would take a length of 1 for a constant.
        self._tuned_length = max(tuned_length, 2)

    def load(self) -> None:
        from torch._inductor.exc import InvalidCxxCompiler

        super().load()
        assert self._module is not None
        self._module.blocks = nn.ModuleList(map(_CompiledBlock, self._module.blocks))
        self._set_switches()
        # Inductor tunes its kernels for the first length that it sees, as TensorRT does for `opt`.
        try:
            self._run(*example_inputs(self._tuned_length, self._device))
        except Exception as error:
            if isinstance(getattr(error, "inner_exception", error), InvalidCxxCompiler):
                raise Skip("torch.compile needs a C++ compiler on a CPU: install g++") from None
            raise

    def close(self) -> None:
        super().close()
        torch.compiler.reset()


class Graphed(Compiled):
    """The compiled model, replayed from a CUDA graph, so that the host's launches don't count."""

    #: The latest shape, and its graph.
    _captured: tuple[tuple[int, ...], Replay] | None = None

    def bind(self, problem: Problem, case: Case) -> Call:
        call = super().bind(problem, case)
        if not self._captured or self._captured[0] != problem.shape:
            self._captured = None  # Frees the last length's memory first.
            self._captured = problem.shape, Replay(self._run, case.inputs, {})
        replay = self._captured[1]
        return replace(call, run=lambda: {model.OUTPUT: replay(*case.inputs)[model.OUTPUT].clone()})

    def close(self) -> None:
        self._captured = None
        super().close()


class _CompiledBlock(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = torch.compile(block, fullgraph=True)

    def forward(self, tokens: Tensor, cos: Tensor, sin: Tensor, *conditions: Tensor) -> Tensor:
        for tensor in (tokens, cos, sin):
            torch._dynamo.maybe_mark_dynamic(tensor, tensor.ndim - 2)
        return self.block(tokens, cos, sin, *conditions)


def _has_ampere_types(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
