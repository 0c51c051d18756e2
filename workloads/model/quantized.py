"""The rows that quantize a model's linear layers: ours, and torchao's."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch import nn

from runner import Call, Case, Findings, Problem, Skip
from runner.kernels import linears, models, quantize_model
from runner.kernels.model_linears import ModelLinear

from ..common.cards import is_hopper
from ..common.kernel_names import FP8_GEMM
from .copies import sharing_weights
from .job import Job
from .rows import Built, Row

_WEIGHT_ONLY = "^(weight_only_gem[mv]_hopper|expand_nvfp4|expand_fp8)"


class Quantized(Row):
    def __init__(self, job: Job, runtime: str) -> None:
        super().__init__(job, runtime)
        self.precision = job.precision
        self.is_emulated = not linears.has_fp8(job.device)

    def quantize(self, model: nn.Module, names: list[str]) -> list[str]:
        """Returns those of the layers that it has quantized."""
        quantize_model(model, self.precision)
        return [n for n in names if isinstance(model.get_submodule(n), linears.QuantizedLinear)]

    def change(self, stock: nn.Module) -> nn.Module:
        if self.job.mode != "forward":
            raise Skip("a quantized model has no backward pass")
        model, names = sharing_weights(stock), list(models.linears_of(stock))
        can = any(map(models.fits, models.linears_of(stock).values()))
        self._names = self.quantize(model, names) if can else []
        if not self._names:
            raise Skip("the model has no linear layer that it can quantize")
        names += models.other_matrices(stock)
        if left := [name for name in names if name not in self._names]:
            self.fallback = (
                f"{len(left)} of {len(names)} linear layers stay in bf16, such as {left[0]}"
            )
        return model

    def bind(self, problem: Problem, case: Case) -> Call:
        call = super().bind(problem, case)
        opened = self.job.open(problem.name, problem.shape)
        if (key := (self, "calls")) not in opened.built:
            opened.built[key] = self._calls_of_layers(opened.built[self], case)
        # The libraries' kernels have other names on each card, and only Hopper's have been seen.
        if self.is_emulated or not is_hopper(self.job.device):
            return call
        return replace(call, expect=self.kernels(opened.built[key]))

    def kernels(self, called: list[nn.Module]) -> dict[str, int | str]:
        joined = sum(len(m.handover.names) for m in called if isinstance(m, ModelLinear))
        return {f"{FP8_GEMM}|{_WEIGHT_ONLY}": f">={len(called) - joined}"}

    def own_checks(self, built: Built, found: Findings) -> Findings:
        calls = len(built.opened.built[self, "calls"])
        found = replace(found, metrics={**found.metrics, "quantized_calls": calls})
        return found if calls else replace(found, wrong="None of its quantized layers was called.")

    def _calls_of_layers(self, built: Built, case: Case) -> list[nn.Module]:
        calls: list[nn.Module] = []
        with ExitStack() as hooks:
            for layer in {self.model.get_submodule(name) for name in self._names}:
                hooks.enter_context(layer.register_forward_hook(lambda m, *_: calls.append(m)))
            if built.step.restore:
                built.step.restore()
            built.step(*case.inputs, **case.kwargs)
        return calls


class TorchAO(Quantized):
    """With the formats and scales that ours has."""

    def __init__(self, job: Job, runtime: str) -> None:
        super().__init__(job, runtime)
        self.is_emulated |= self.precision == "nvfp4"  # It expands the weights in plain torch.

    def quantize(self, model: nn.Module, names: list[str]) -> list[str]:
        from torchao import quantization

        recipe: Any
        if self.precision == "nvfp4":
            from torchao.prototype.mx_formats import NVFP4WeightOnlyConfig

            recipe = NVFP4WeightOnlyConfig()
        elif self.is_emulated:
            recipe = quantization.Float8WeightOnlyConfig(set_inductor_config=False)
            self.fallback = "without FP8 tensor cores, torchao rounds only the weights"
        else:
            recipe = quantization.Float8DynamicActivationFloat8WeightConfig(
                granularity=quantization.PerRow(), set_inductor_config=False
            )
        layers = {name: model.get_submodule(name) for name in names}
        chosen = {n: m for n, m in layers.items() if type(m) is nn.Linear and models.fits(m)}
        quantization.quantize_(model, recipe, lambda _, name: name in chosen)
        return [
            name for name, layer in chosen.items() if hasattr(layer.weight, "__tensor_flatten__")
        ]
