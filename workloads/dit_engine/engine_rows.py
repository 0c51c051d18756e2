"""An engine as one of the runner's implementations, and how its outputs are judged."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from runner import Call, Case, Findings, Implementation, Problem, Skip, stage

from ..common.cards import describe_gpu, is_nvidia
from ..common.tensorrt.build import BuildSettings, cached_engine, require_builder
from ..common.tensorrt.engine import Engine, Gpu, Tensors
from ..common.tensorrt.library import Library, find_library
from ..common.tensorrt.rules import EngineError, InputRule, Profile
from ..common.tensorrt.shapes import (
    choose_profile,
    declared_axes,
    find_templates,
    length_profiles,
    sized,
)
from .fills import fill_input
from .model import INPUTS
from .settings import EngineSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """What all the engines of a job share."""

    device: torch.device
    precision: str
    seed: int
    runtime: str
    rules: Mapping[str, InputRule]
    plugins: Sequence[str]
    #: How far an engine's output may be from the first engine's.
    tolerance: float
    #: By length, the label and outputs of the first engine that ran there.
    first_outputs: dict[int, tuple[str, Tensors]] = field(default_factory=dict)


class EngineRows(Implementation):
    """Loads one engine, and serves every length from it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.engine: Engine | None = None
        #: The length that the engine is set up for.
        self._length: int | None = None

    def load(self) -> None:
        library = self._find_library()
        self._plugin_failures = library.load_plugins(self._job.plugins)
        self.engine = engine = Engine(library, Gpu(self._job.device))
        try:
            file = self._engine_file(library)
            with stage("deserialize"):
                engine.load(file)
        except EngineError as error:
            raise EngineError("; ".join([str(error), *self._plugin_failures])) from None
        self._runtime, self._file_bytes = library.title, file.stat().st_size
        self._templates = find_templates(declared_axes(engine.profiles), self._job.rules)
        self._profiles = length_profiles(self._templates, engine.profiles)
        if unused := sorted(self._job.rules.keys() - self._templates.keys()):
            log.info("%s has none of these inputs: %s", file.name, ", ".join(unused))

    def bind(self, problem: Problem, case: Case) -> Call:
        engine, (length,), given = self.engine, problem.shape, self._given(case)
        assert engine is not None
        self._prepare(engine, length, given)

        def run() -> Tensors:
            self._prepare(engine, length, given)
            return engine.run(given)

        def report() -> Findings:
            found = self._compare(run, length)
            return replace(found, metrics={**self._describe(engine, length), **found.metrics})

        return Call(run, report=report)

    def close(self) -> None:
        if self.engine is not None:
            self.engine.close()
        self.engine = self._length = None

    def _prepare(self, engine: Engine, length: int, given: Tensors) -> None:
        """Set the engine up for a length, unless it already is. All calls there share that."""
        if length == self._length:
            return
        index = choose_profile(self._profiles, length)
        inputs = {
            name: given[name] if name in given else self._input(engine, name, length)
            for name in engine.inputs
        }
        if self._length == 1:
            # TensorRT-RTX 1.4 reuses its kernels for L = 1 at other lengths, with wrong results.
            engine.forget_shapes()
        self._length = None  # A failure leaves the engine set up for no length.
        engine.prepare(index, inputs)
        self._length = length

    def _describe(self, engine: Engine, length: int) -> Mapping[str, str | int]:
        index = choose_profile(self._profiles, length)
        profile = self._profiles[index]
        metrics: dict[str, str | int] = {
            "runtime": self._runtime,
            "engine_bytes": self._file_bytes,
            "profile": index,
            "profile_min": profile.min,
            "profile_opt": profile.opt,
            "profile_max": profile.max,
            "device_memory_bytes": engine.device_bytes,
            "activation_bytes": engine.activation_bytes(index),
            "inputs": " ".join(
                f"{name}[{','.join(map(str, axes))}]" for name, axes in self._templates.items()
            ),
        }
        if self._plugin_failures:
            metrics["plugin_errors"] = "; ".join(self._plugin_failures)
        return metrics

    def _given(self, case: Case) -> Tensors:
        """The inputs that come from the case, by name. The others are filled by their rules."""
        return {}

    def _engine_file(self, library: Library) -> Path:
        raise NotImplementedError

    def _compare(self, run: Callable[[], Tensors], length: int) -> Findings:
        return Findings()

    def _find_library(self) -> Library:
        missing = [] if has_gpu(self._job.device) else ["an engine needs a CUDA GPU"]
        try:
            library = find_library(self._job.runtime)
        except Skip as absent:
            missing.append(str(absent))
        if missing:
            raise Skip(", and ".join(missing))
        return library

    def _build(self, library: Library, model: Path, profiles: Sequence[Profile]) -> Path:
        job = self._job
        settings = BuildSettings(
            profiles, describe_gpu(job.device), job.rules, job.precision != "fp32", job.plugins
        )
        return cached_engine(library, model, settings)

    def _input(self, engine: Engine, name: str, length: int) -> torch.Tensor:
        template, dtype = self._templates[name], engine.dtypes[name]
        if name in engine.shape_inputs:
            return torch.tensor(sized(template, length), dtype=dtype)
        rule = self._job.rules.get(name, InputRule())
        return fill_input(name, template, dtype, rule, length, self._job.seed)


class BuiltinEngine(EngineRows):
    """The engine of the built-in model, which is checked against the case's reference."""

    def __init__(self, job: Job, export: Callable[[], Path], profiles: Sequence[Profile]) -> None:
        super().__init__(job)
        self._export, self._build_profiles = export, profiles

    def _given(self, case: Case) -> Tensors:
        return dict(zip(INPUTS, case.inputs, strict=True))

    def _engine_file(self, library: Library) -> Path:
        require_builder(library)
        if self._job.precision == "fp32" and library.name == "tensorrt_rtx":
            raise Skip(f"{library.title} multiplies fp32 as TF32 regardless: use precision=tf32")
        return self._build(library, self._export(), self._build_profiles)


class UserEngine(EngineRows):
    """A user's engine or ONNX file, which is compared with the first engine."""

    def __init__(self, job: Job, label: str, source: EngineSource) -> None:
        super().__init__(job)
        self._label, self._source = label, source

    def load(self) -> None:
        file, key = self._source.file, f"workload.engines.{self._label}"
        if not file.is_file():
            state = "is not a file" if file.exists() else "does not exist"
            raise EngineError(f"{file} {state}: correct {key}")
        if not file.stat().st_size:
            raise EngineError(f"{file} is empty: build or copy it again")
        super().load()

    def _engine_file(self, library: Library) -> Path:
        source = self._source
        return self._build(library, source.file, source.profiles) if source.is_onnx else source.file

    def _compare(self, run: Callable[[], Tensors], length: int) -> Findings:
        outputs = {name: tensor.to("cpu", copy=True) for name, tensor in run().items()}
        if (found := check_finite(outputs)).wrong:
            return found
        label, first = self._job.first_outputs.setdefault(length, (self._label, outputs))
        apart, limit = difference(outputs, first), self._job.tolerance
        found = Findings(metrics={"difference": apart, "difference_from": label})
        if label == self._label:
            return replace(found, doubt="No earlier engine ran at this length to check it against.")
        if apart is None:
            cause = f"It has no output with the name and shape of one of {label}'s to check."
            return replace(found, doubt=cause)
        if apart > limit:
            cause = f"It differs from {label} by {apart:.2g}, and workload.tolerance is {limit:g}."
            return replace(found, wrong=cause)
        return found


def has_gpu(device: torch.device) -> bool:
    return is_nvidia(device)


def check_finite(outputs: Tensors) -> Findings:
    for name, tensor in outputs.items():
        if count := int((~tensor.float().isfinite()).sum()):
            return Findings(wrong=f"{count} of {tensor.numel()} values of {name} are not finite")
    return Findings()


def difference(outputs: Tensors, first: Tensors) -> float | None:
    """The largest ‖output − first‖ / ‖first‖ among outputs of one name and shape, if any."""
    pairs = [(outputs[name], first[name]) for name in outputs.keys() & first.keys()]
    if len(outputs) == len(first) == 1:  # exporters name a lone output as they please
        pairs = list(zip(outputs.values(), first.values(), strict=True))
    tiny = torch.finfo(torch.float32).tiny
    gaps = [
        float((ours.double() - theirs.double()).norm() / theirs.double().norm().clamp(min=tiny))
        for ours, theirs in pairs
        if ours.shape == theirs.shape
    ]
    return max(gaps, default=None)
