"""The card's sustained rates: a GEMM in each precision, and a copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from runner import Case, Implementation, Problem, Sizes, Workload

from .common.byte_copy import copy_case
from .common.matmul import PRECISIONS, matmul_case, torch_matmul
from .common.options import Positive, checks_options


class Peak(Workload):
    @checks_options
    def __init__(self, copy_bytes: Positive = 2**30) -> None:
        self.copy_bytes = copy_bytes

    def problems(self, sizes: Sizes) -> list[Problem]:
        gemm_impls = tuple(torch_matmul(self.device))
        problems = []
        for precision in PRECISIONS if self.precision == "all" else [self.precision]:
            # The slow precisions reach their peak at smaller sizes, so a preset may cap them.
            cap = sizes.params.get(f"{precision}_at_most") or float("inf")
            shapes = (tuple(int(min(n, cap)) for n in shape) for shape in sizes.shapes)
            problems += [Problem(s, precision, impls=gemm_impls) for s in dict.fromkeys(shapes)]
        if self.precision == "all":
            problems.append(Problem((self.copy_bytes,), "bytes", impls=("copy",)))
        return problems

    def implementations(self) -> dict[str, Callable[..., Any] | Implementation]:
        return {**torch_matmul(self.device), "copy": torch.clone}

    def case(self, problem: Problem) -> Case:
        make = copy_case if problem.precision == "bytes" else matmul_case
        return make(problem, self.device)
