"""The rows for a CPU, which has no FP8 arithmetic. They differ in how they widen the operands."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from runner import Call, Case, Implementation, Problem
from runner.kernels.fp8.recipe import Scaling

from .operands import scaled_product

_VALUES = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()


def cast(x8: Tensor) -> Tensor:
    return x8.float()


def look_up(x8: Tensor) -> Tensor:
    return _VALUES.index_select(0, x8.view(torch.uint8).flatten().int()).view(x8.shape)


class Widened(Implementation):
    """Not `torch._scaled_mm`, which on some Xeons takes a path 300 times as slow."""

    def __init__(self, scaling: Scaling, widen: Callable[[Tensor], Tensor]) -> None:
        self.scaling, self.widen = scaling, widen

    def bind(self, problem: Problem, case: Case) -> Call:
        x8, w8, *scales = case.inputs

        def run() -> Tensor:
            return scaled_product(self.scaling, self.widen(x8), self.widen(w8), *scales).bfloat16()

        return Call(run, emulated=True)
