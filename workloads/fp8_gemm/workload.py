"""The cases, and which implementations take part."""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec

import torch

from runner import BadInput, Case, Implementation, Problem, Sizes, Skip, Workload
from runner.kernels.fp8.recipe import Scaling

from ..common.cards import is_nvidia
from ..common.operands import normal, spread
from .operands import is_fast, product, random_scales, tolerance
from .rivals import DeepGemm, Ours, ScaledMm


class Fp8Gemm(Workload):
    def __init__(self, kernel: str = "auto", scaling: str = "tensor") -> None:
        if kernel not in ("auto", "portable"):
            raise BadInput(f"workload.kernel is '{kernel}'. Use auto or portable.")
        if scaling not in [kind.value for kind in Scaling]:
            raise BadInput(f"workload.scaling is '{scaling}'. Use tensor, row or block.")
        self.portable, self.scaling = kernel == "portable", Scaling(scaling)

    def problems(self, sizes: Sizes) -> list[Problem]:
        # The name keeps rows of different kinds from being compared with each other.
        name = "" if self.scaling is Scaling.TENSOR else self.scaling.value
        return [Problem(shape, self.precision, name) for shape in sizes.shapes]

    def implementations(self) -> dict[str, Implementation]:
        baseline = "cublas" if is_nvidia(self.device) else "torch"
        rivals = {baseline: ScaledMm(self.scaling), "ours": Ours(self.scaling, self.portable)}
        if self.scaling is Scaling.BLOCK and find_spec("deep_gemm"):
            rivals["deepgemm"] = DeepGemm()
        return rivals

    def case(self, problem: Problem) -> Case:
        if self.scaling is Scaling.BLOCK and is_fast(problem):
            raise Skip("block scales are applied as sums are promoted: use precision=fp8")
        m, n, k = problem.shape
        e4m3 = torch.float8_e4m3fn
        x, w = (normal((rows, k), e4m3, self.device) for rows in (m, n))
        return Case(
            inputs=(*spread(x, w, e4m3), *random_scales(self.scaling, problem.shape, self.device)),
            reference=partial(product, self.scaling),
            tolerance=tolerance(m, n, k, fast=is_fast(problem)),
            dtype=torch.bfloat16,
            flops=2 * m * n * k,
            bytes=m * k + n * k + 2 * m * n,
        )
