"""The workload: users' engines, or else the built-in model in torch and TensorRT."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch

from runner import BadInput, Case, Implementation, Problem, Sizes, Workload

from ..common.options import Limit, Text, checks_options
from ..common.tensorrt.rules import InputRule
from ..common.tensorrt.shapes import sized
from .builtin import TOLERANCES, BuiltinDit, Compiled, Eager, Graphed
from .engine_rows import BuiltinEngine, Job, UserEngine, check_finite
from .fills import fill_input
from .model import INPUTS, OUTPUT
from .settings import parse_engines, parse_inputs, parse_profiles


class DitEngine(Workload):
    together = False

    @checks_options
    def __init__(
        self,
        engines: Any = None,
        inputs: Any = None,
        profiles: Any = None,
        plugins: tuple[Text, ...] = (),
        runtime: Literal["auto", "tensorrt", "tensorrt_rtx", "tensorrt_lean"] = "auto",
        model: Literal["auto", "tiny", "small", "large"] = "auto",
        tolerance: Limit = 0.15,
    ) -> None:
        self.profiles = parse_profiles(
            "workload.profiles", [[1, 1024, 4096]] if profiles is None else profiles
        )
        self.engines = parse_engines({} if engines is None else engines, self.profiles)
        self.rules = parse_inputs({} if inputs is None else inputs)
        self.plugins, self.runtime, self.model = plugins, runtime, model
        self.tolerance = tolerance
        if not self.engines:
            _check_builtin_rules(self.rules)
        self._filled: dict[int, dict[str, torch.Tensor]] = {}

    def problems(self, sizes: Sizes) -> Sequence[Problem]:
        # A user's engine has its precision built in, and the job's doesn't describe it.
        precision = "engine" if self.engines else self.precision
        return [Problem(shape, precision) for shape in sizes.shapes]

    def implementations(self) -> Mapping[str, Implementation]:
        job = self._job
        if self.engines:
            return {label: UserEngine(job, label, source) for label, source in self.engines.items()}
        # Compiling makes one call, which at a GPU's length would take a CPU long.
        tuned_length = self.profiles[0].opt if self.device.type == "cuda" else 64
        rows: dict[str, Implementation] = {
            "eager": Eager(self._dit, self.device, self.precision),
            "compile": Compiled(self._dit, self.device, self.precision, tuned_length),
        }
        if self.device.type == "cuda":
            rows["cuda_graph"] = Graphed(self._dit, self.device, self.precision, tuned_length)
        return rows | {"engine": BuiltinEngine(job, self._dit.onnx_file, self.profiles)}

    def case(self, problem: Problem) -> Case:
        if self.engines:  # each engine says what its inputs are
            return Case(check=check_finite)
        (length,) = problem.shape
        return Case(
            inputs=tuple(self._builtin_input(name, length) for name in INPUTS),
            reference=lambda *tensors: {OUTPUT: self._dit.reference(*tensors)},
            tolerance=TOLERANCES[self.precision],
            flops=self._dit.architecture.flops(length),
        )

    def _builtin_input(self, name: str, length: int) -> torch.Tensor:
        """Normal values follow torch's seed. The other fills are made once per length."""
        axes, rule = INPUTS[name], self.rules.get(name, InputRule())
        if rule.fill in (None, "normal"):
            return torch.randn(sized(axes, length), dtype=torch.float32, device=self.device)
        if length not in self._filled:
            self._filled = {length: {}}
        filled = self._filled[length]
        if name not in filled:
            values = fill_input(name, axes, torch.float32, rule, length, self.seed)
            filled[name] = values.to(self.device)
        return filled[name].clone()

    @functools.cached_property
    def _job(self) -> Job:
        settings = self.runtime, self.rules, self.plugins, self.tolerance
        return Job(self.device, self.precision, self.seed, *settings)

    @functools.cached_property
    def _dit(self) -> BuiltinDit:
        by_device = "large" if self.device.type == "cuda" else "tiny"
        size = by_device if self.model == "auto" else self.model
        return BuiltinDit(size, self.precision, self.seed)


def _check_builtin_rules(rules: Mapping[str, InputRule]) -> None:
    for name, rule in rules.items():
        if name not in INPUTS:
            raise BadInput(f"the built-in model has no input {name}: it has {', '.join(INPUTS)}")
        axes = INPUTS[name]
        if rule.shape is not None and (
            len(rule.shape) != len(axes)
            or any(given not in (axis, None) for given, axis in zip(rule.shape, axes, strict=True))
        ):
            raise BadInput(
                f"the built-in model's {name} has the shape [{', '.join(map(str, axes))}]: "
                f"remove workload.inputs.{name}.shape"
            )
