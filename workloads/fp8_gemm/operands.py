"""The scales, the reference and its tolerance."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from runner import Problem
from runner.kernels.fp8.recipe import BLOCK, Scaling
from runner.kernels.integers import ceil_div


def is_fast(problem: Problem) -> bool:
    return problem.precision == "fp8_fast"


def random_scales(scaling: Scaling, shape: tuple[int, ...], device: torch.device) -> list[Tensor]:
    """Those of rows or blocks span two orders of magnitude, so that a misplaced one shows."""
    m, n, k = shape
    scale = random_scale(k)
    if scaling is Scaling.TENSOR:
        return [torch.full((), scale, dtype=torch.float32, device=device)]
    steps = ceil_div(k, BLOCK)
    shapes = (
        [(m, 1), (n, 1)] if scaling is Scaling.ROW else [(m, steps), (ceil_div(n, BLOCK), steps)]
    )
    exponents = [torch.empty(size, dtype=torch.float32, device=device) for size in shapes]
    x_scales, w_scales = (10 ** exponent.uniform_(-1.5, 0.5) for exponent in exponents)
    return [x_scales, w_scales * scale]


def random_scale(k: int) -> float:
    """New for each set and never near 1, so that a kernel that fixes or ignores it is caught."""
    while True:
        factor = 4 ** (2 * torch.rand((), device="cpu").item() - 1)
        scale = factor * 0.7 / math.sqrt(k)
        if min(abs(factor - 1), abs(scale - 1)) > 0.15:
            return scale


def product(scaling: Scaling, x8: Tensor, w8: Tensor, *scales: Tensor) -> Tensor:
    # e4m3 products are exact in fp32, which halves a CPU's wait and errs by about 1e-7.
    wide = torch.float64 if x8.is_cuda else torch.float32
    return scaled_product(scaling, x8.to(wide), w8.to(wide), *scales)


def scaled_product(scaling: Scaling, x: Tensor, w: Tensor, *scales: Tensor) -> Tensor:
    """It may overwrite the wide operands."""
    if scaling is Scaling.TENSOR:
        return (x @ w.t()).mul_(scales[0])
    x_scales, w_scales = scales
    if scaling is Scaling.ROW:
        return (x @ w.t()).mul_(x_scales).mul_(w_scales.t())
    n, k = w.shape
    x_scales = x_scales.repeat_interleave(BLOCK, 1)[:, :k]
    w_scales = w_scales.repeat_interleave(BLOCK, 0)[:n].repeat_interleave(BLOCK, 1)[:, :k]
    return x.mul_(x_scales) @ w.mul_(w_scales).t()


def tolerance(m: int, n: int, k: int, *, fast: bool) -> float:
    """The largest relative error of a right kernel on the case's operands."""
    # One rounding to bf16 errs by 1.7e-3 on average. A kernel may round a few times, and a
    # small output doesn't average.
    rounding = 4e-3 * (1 + 2 / math.sqrt(m * n))
    # Fast accumulation truncates the running sum at every step along K.
    return rounding + (4e-7 * k if fast else 0)
