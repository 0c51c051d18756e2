"""What the rows of one job share: the unchanged model, and what is known of the case in hand."""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import torch
from torch import nn

from runner import Case, Problem, progress

from .phases import PHASES, Phase
from .quality import Quality, training_tolerances
from .sources import Source

QUANTIZED = ("fp8", "nvfp4")


@dataclass(eq=False)
class OpenCase:
    phase: Phase
    #: What each row has built for this case. It goes when the next one opens.
    built: dict[object, Any] = field(default_factory=dict)
    cleanups: list[Callable[[], None]] = field(default_factory=list)

    @cached_property
    def stock_step(self) -> Any:
        return self.phase.step(self.phase.stock)

    @cached_property
    def expected(self) -> list[Any]:
        return self.phase.outputs(self.stock_step, self.stock_step)

    @cached_property
    def tolerances(self) -> dict[Any, float]:
        return training_tolerances(self.phase)

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        if self.stock_step.restore:
            self.stock_step.restore()
        return self.stock_step(*args, **kwargs)


class Job:
    def __init__(self, source: Source, device: torch.device, precision: str, seed: int) -> None:
        self.source, self.device, self.precision, self.seed = source, device, precision, seed
        #: That of the unchanged model.
        self.own_precision = "bf16" if precision in QUANTIZED else precision
        types = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
        self.dtype, self.mode, self.load_s = types[self.own_precision], "forward", 0.0
        self._open: tuple[object, OpenCase] | None = None
        self._quality: Quality | None = None

    @cached_property
    def stock(self) -> nn.Module:
        progress("loading the model")
        start = perf_counter()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            model = self.source.build(self.device, self.dtype)
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.load_s = perf_counter() - start
        return model.requires_grad_(False) if self.mode == "forward" else model

    def phase(self, name: str, shape: tuple[int, ...], model: nn.Module) -> Phase:
        (batch, length), is_quantized = shape, self.precision in QUANTIZED
        device = next(model.parameters(), torch.empty(0, device=self.device)).device
        kind: Any = PHASES[name]
        return kind(self.source, model, batch, length, device, self.dtype, self.seed, is_quantized)

    def open(self, name: str, shape: tuple[int, ...]) -> OpenCase:
        if not self._open or self._open[0] != (name, shape):
            self.close()
            self._open = (name, shape), OpenCase(self.phase(name, shape, self.stock))
        return self._open[1]

    def close(self) -> None:
        if self._open:
            for cleanup in self._open[1].cleanups:
                cleanup()
            self._open[1].built.clear()
            self._open = None
            gc.collect()

    def quality(self, phase: Phase) -> Quality:
        if (
            not self._quality
            or self._quality.phase.length != phase.length
            or (self._quality.phase.batch != phase.batch)
        ):
            self._quality = None  # There may be no room for two.
            self._quality = Quality(phase, self.precision)
        return self._quality

    def case(self, problem: Problem) -> Case:
        torch.set_grad_enabled(problem.mode != "forward")
        opened = self.open(problem.name, problem.shape)
        rule: dict[str, Any] = {"reference": opened.reference}
        if problem.mode != "forward":
            with torch.random.fork_rng([]):
                rule = {"reference": opened.stock_step, "tolerance": opened.tolerances}
        elif (quality := self.quality(opened.phase)).has_logits:
            # Each row's `prove` shows over many positions that it follows its inputs.
            rule |= {"compare": partial(quality.compare, self.precision), "tolerance": float("inf")}
        else:
            rule["tolerance"] = quality.limits[self.precision].over(1)
        inputs = opened.phase.draw()
        return Case(inputs=inputs.args, kwargs=inputs.kwargs, fixed_range=True, **rule)
