"""The cases, and which implementations take part."""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec
from typing import Literal

import torch

from runner import Case, Implementation, Problem, Sizes, Skip, Workload
from runner.kernels.fp8.recipe import Scaling

from ..common.fp8 import accumulation_probes
from ..common.operands import normal, spread
from ..common.options import checks_options
from .operands import is_fast, product, random_scales, tolerance
from .rivals import DeepGemm, Ours, ScaledMm, library_of
from .widened import Widened, cast, look_up


class Fp8Gemm(Workload):
    @checks_options
    def __init__(
        self,
        kernel: Literal["auto", "portable"] = "auto",
        scaling: Literal["tensor", "row", "block"] = "tensor",
    ) -> None:
        self.portable, self.scaling = kernel == "portable", Scaling(scaling)

    def problems(self, sizes: Sizes) -> list[Problem]:
        # The name keeps rows of different kinds from being compared with each other.
        name = "" if self.scaling is Scaling.TENSOR else self.scaling.value
        return [Problem(shape, self.precision, name) for shape in sizes.shapes]

    def implementations(self) -> dict[str, Implementation]:
        rivals: dict[str, Implementation]
        if self.device.type == "cuda":
            rivals = {library_of(self.scaling, self.device): ScaledMm(self.scaling)}
        else:
            rivals = {
                "torch": Widened(self.scaling, cast),
                "lookup": Widened(self.scaling, look_up),
            }
        rivals["ours"] = Ours(self.scaling, self.portable)
        if self.scaling is Scaling.BLOCK and find_spec("deep_gemm"):
            rivals["deepgemm"] = DeepGemm()
        return rivals

    def case(self, problem: Problem) -> Case:
        if self.scaling is Scaling.BLOCK and is_fast(problem):
            raise Skip("block scales are applied as sums are promoted: use precision=fp8")
        m, n, k = problem.shape
        e4m3 = torch.float8_e4m3fn
        x, w = (normal((rows, k), e4m3, self.device) for rows in (m, n))
        # Block scales can only be applied as the sums move to fp32.
        has_two_ways = not is_fast(problem) and self.scaling is not Scaling.BLOCK
        return Case(
            inputs=(*spread(x, w, e4m3), *random_scales(self.scaling, problem.shape, self.device)),
            fixed_range=True,  # The operands span their type already, and scales are positive.
            probes=accumulation_probes(k) if has_two_ways else {},
            reference=partial(product, self.scaling),
            tolerance=tolerance(m, n, k, fast=is_fast(problem)),
            dtype=torch.bfloat16,
            flops=2 * m * n * k,
            bytes=m * k + n * k + 2 * m * n,
        )
