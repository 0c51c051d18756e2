"""a[M,K] @ b[K,N] in every precision that torch has a kernel for."""

from __future__ import annotations

from typing import Literal

from runner import Case, Implementation, Problem, Sizes, Workload

from .common.matmul import LINEAR, matmul_case, torch_matmul
from .common.options import checks_options


class Gemm(Workload):
    @checks_options
    def __init__(self, layout: Literal["matmul", "linear"] = "matmul") -> None:
        # The case's name keeps rows of different layouts from being compared with each other.
        self.case_name = LINEAR if layout == LINEAR else ""

    def problems(self, sizes: Sizes) -> list[Problem]:
        return [Problem(shape, self.precision, self.case_name) for shape in sizes.shapes]

    def implementations(self) -> dict[str, Implementation]:
        return torch_matmul(self.device)

    def case(self, problem: Problem) -> Case:
        return matmul_case(problem, self.device)
