"""A model under a runtime, as one of the runner's implementations."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import nn

from runner import BadInput, Call, Case, Findings, Implementation, Problem

from ..common.cards import cpu_has
from . import runtimes
from .copies import weight_bytes
from .job import Job, OpenCase
from .sources import Inputs, Pretrained
from .steps import Decode, Step


@dataclass(frozen=True)
class Built:
    opened: OpenCase
    step: Step
    running: runtimes.Running


class Row(Implementation):
    """The unchanged model. A subclass changes it."""

    def __init__(self, job: Job, runtime: str) -> None:
        self.job, self.runtime, self.precision = job, runtime, job.own_precision
        self.is_emulated = job.device.type == "cpu" and not cpu_has(job.dtype)
        self.expect: dict[str, int | str] = {}
        self.fallback = ""
        #: By size, as prefill and decoding share it.
        self._over_all_positions: dict[tuple[int, ...], Findings] = {}

    def change(self, stock: nn.Module) -> nn.Module:
        return stock

    def own_checks(self, built: Built, found: Findings) -> Findings:
        """`found` is what its outputs have shown."""
        return found

    def load(self) -> None:
        runtimes.require(self.runtime, self.job.device, self.job.mode)
        stock, start = self.job.stock, perf_counter()
        with torch.no_grad():
            self.model = self.change(stock)
        if self.job.device.type == "cuda":
            torch.cuda.synchronize()
        self._load_s = self.job.load_s + perf_counter() - start

    def close(self) -> None:
        self.job.close()
        vars(self).pop("model", None)

    def bind(self, problem: Problem, case: Case) -> Call:
        opened = self.job.open(problem.name, problem.shape)
        if self not in opened.built:
            step, inputs = opened.phase.step(self.model), Inputs(case.inputs, dict(case.kwargs))
            running = runtimes.RUNTIMES[self.runtime](step, inputs, self.job.device)
            opened.built[self] = Built(opened, step, running)
            opened.cleanups.append(running.close)
        built: Built = opened.built[self]
        is_inference = problem.mode == "forward"
        return Call(
            partial(built.running.run, *case.inputs, **case.kwargs),
            emulated=self.is_emulated,
            expect=self.expect,
            report=partial(self._report, built),
            module=None if is_inference else built.step,
            reset=built.step.restore,
            prove=partial(self._prove, built, problem.shape) if is_inference else None,
            parts=self.model if self.runtime == "eager" and is_inference else None,
        )

    def _prove(self, built: Built, shape: tuple[int, ...]) -> Findings:
        phase, is_changed = built.opened.phase, self.model is not self.job.stock
        quality = self.job.quality(phase)
        found = Findings()
        if is_changed or self.runtime != "eager":
            got = phase.outputs(built.step, built.running.run)
            found = quality.of_runtime(self.precision, got, built.opened.expected)
        if is_changed or self.runtime == "eager":
            if shape not in self._over_all_positions:
                self._over_all_positions[shape] = quality.of_model(self.precision, self.model)
            whole = self._over_all_positions[shape]
            found = found if found.wrong and not whole.wrong else whole
        if is_changed or self.runtime != "eager":
            found = replace(found, doubt=quality.limits[self.precision].doubt)
        return self.own_checks(built, found)

    def _report(self, built: Built) -> Findings:
        job, source, weights = self.job, self.job.source, weight_bytes(self.model)
        metrics: dict[str, Any] = {
            **built.opened.phase.work,
            "runtime": self.runtime,
            "computes_in": self.precision,
            "weights": source.weights,
            "weight_bytes": weights,
            "load_s": self._load_s,
        }
        if isinstance(source, Pretrained):
            metrics["model"] = source.pinned or source.name
        if self.model is not job.stock:
            metrics["unchanged_row"] = self.runtime
        if job.device.type == "cuda" and job.mode == "forward":
            held = weights + built.step.state_bytes
            metrics["peak_memory_bytes"] = held + built.running.working_bytes
        if isinstance(built.step, Decode) and not built.step.config.is_encoder_decoder:
            metrics["read_bytes"] = weights - _table_bytes(job.stock) + built.step.state_bytes
        fallback = "; ".join(filter(None, [self.fallback, built.running.fallback]))
        return Findings(metrics=metrics, fallback=fallback)


class UsersRow(Row):
    def __init__(
        self, job: Job, runtime: str, make: Callable[..., Callable[..., Any]], /, **params: Any
    ) -> None:
        super().__init__(job, runtime)
        self.precision, self._make = job.precision, partial(make, **params)

    def change(self, stock: nn.Module) -> nn.Module:
        """It gets weights of its own, which it may overwrite."""
        model = self._make()(copy.deepcopy(stock))
        if not isinstance(model, nn.Module):
            raise BadInput(f"It returned {type(model).__name__}. Return the model to time.")
        return model

    def _report(self, built: Built) -> Findings:
        found = super()._report(built)
        # Nothing shows in which precision it computes, only how far off it may be.
        return replace(found, metrics={**found.metrics, "computes_in": None})


def _table_bytes(model: Any) -> int:
    """Of the embeddings, of which a step reads one row unless the output layer shares them."""
    table, output = model.get_input_embeddings().weight, model.get_output_embeddings()
    return 0 if output is not None and output.weight is table else table.nbytes
