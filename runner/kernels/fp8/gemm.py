"""The public function: checks its arguments, and runs the kernel chosen for their shape."""

from __future__ import annotations

import torch
from torch import Tensor

from runner.kernels.arguments import check_matrix, check_type, common_gpu, form_of
from runner.kernels.fp8 import tuning
from runner.kernels.fp8.recipe import BLOCK, Launch, Recipe, Scaling
from runner.kernels.integers import ceil_div
from runner.kernels.operators import needs_operator, register

_MOST_FORMS = 2**14
_ONE_VALUE = (), (1,), (1, 1)


def fp8_gemm(
    x8: Tensor,
    w8: Tensor,
    x_scales: Tensor,
    w_scales: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    fast: bool = False,
) -> Tensor:
    """(x8[M,K] × x_scales) @ (w8[N,K] × w_scales)ᵀ + bias, from e4m3 to bf16.

    The scales are fp32, and their shapes say which kind they are: one value each, one per row
    ([M, 1] and [N, 1]), or one per block ([M, K/128] and [N/128, K/128]). `fast` leaves the sums to
    the tensor cores, which keep fewer bits than fp32.

    The first call with a shape of weight compiles the kernels for every M. No call times one.
    """
    if needs_operator("fp8_gemm", x8, w8, x_scales, w_scales, bias):
        return torch.ops.runner.fp8_gemm(x8, w8, x_scales, w_scales, bias, bool(fast))
    return _run(x8, w8, x_scales, w_scales, bias, bool(fast))


def _run(
    x8: Tensor,
    w8: Tensor,
    x_scales: Tensor,
    w_scales: Tensor | None,
    bias: Tensor | None,
    fast: bool,
) -> Tensor:
    # Checking and choosing cost the host more than launching, so they are done once per form.
    form = form_of(x8), form_of(w8), form_of(x_scales), form_of(w_scales), form_of(bias), fast
    if (launch := tuning.READY.get(form)) is None:
        launch = _prepare(x8, w8, x_scales, w_scales, bias, fast)
        if len(tuning.READY) >= _MOST_FORMS:
            tuning.READY.clear()
        tuning.READY[form] = launch
    return launch(x8, w8, x_scales, w_scales, bias)


def _prepare(
    x8: Tensor,
    w8: Tensor,
    x_scales: Tensor,
    w_scales: Tensor | None,
    bias: Tensor | None,
    fast: bool,
) -> Launch:
    check_matrix("x8", x8, torch.float8_e4m3fn, may_lack_rows=True)
    check_matrix("w8", w8, torch.float8_e4m3fn)
    (m, k), (n, w_columns) = x8.shape, w8.shape
    if k != w_columns:
        raise ValueError(f"x8[M,K] and w8[N,K] must share K, and are {[m, k]} and {[n, w_columns]}")
    for name, matrix in (("x8", x8), ("w8", w8)):
        # With any other K the rows can't be aligned, and the kernel doesn't count on it.
        if k % 16 == 0 and matrix.data_ptr() % 16:
            raise ValueError(f"{name} must start at a multiple of 16 bytes: use {name}.clone()")
    scaling = _scaling(m, n, k, x_scales, w_scales)
    if bias is not None:
        _check_bias(bias, n)
    device = common_gpu(x8=x8, w8=w8, x_scales=x_scales, w_scales=w_scales, bias=bias)
    if not m:
        return _output
    recipe = Recipe(scaling, fast and scaling is not Scaling.BLOCK, bias is not None)
    return tuning.chosen((m, n, k), device.index, recipe).prepare(x_scales, w_scales)


def _scaling(m: int, n: int, k: int, x_scales: Tensor, w_scales: Tensor | None) -> Scaling:
    check_type("x_scales", x_scales, torch.float32)
    if w_scales is not None:
        check_type("w_scales", w_scales, torch.float32)
    x, w = x_scales.shape, () if w_scales is None else w_scales.shape
    # One row's scale is [1, 1]. It counts as a row's, so that M=1 needs no kernels of its own.
    if (x in ((), (1,)) and w in _ONE_VALUE) or (x == (1, 1) and w_scales is None):
        return Scaling.TENSOR
    if w_scales is None:
        raise ValueError(f"x_scales has shape {list(x)}, so w_scales is needed too")
    steps = ceil_div(k, BLOCK)
    if x in ((m, 1), *_ONE_VALUE) and w in ((n, 1), (n,), (1, n), *_ONE_VALUE):
        return Scaling.ROW
    if x == (m, steps) and w == (ceil_div(n, BLOCK), steps):
        return Scaling.BLOCK
    raise ValueError(
        f"x_scales and w_scales have shapes {list(x)} and {list(w)}. Give one value each, "
        f"{[m, 1]} and {[n, 1]} for rows, or {[m, steps]} and {[ceil_div(n, BLOCK), steps]} "
        "for blocks"
    )


def _check_bias(bias: Tensor, n: int) -> None:
    check_type("bias", bias, torch.bfloat16)
    if bias.shape != (n,):
        raise ValueError(f"bias must have shape {[n]}, and has {list(bias.shape)}")
    if not bias.is_contiguous() or bias.data_ptr() % 4:
        raise ValueError(
            "bias must be contiguous and start at a multiple of 4 bytes: use bias.clone()"
        )


def _output(x8: Tensor, w8: Tensor, *_: object) -> Tensor:
    return x8.new_empty((x8.shape[0], w8.shape[0]), dtype=torch.bfloat16)


register(
    "fp8_gemm(Tensor x8, Tensor w8, Tensor x_scales, Tensor? w_scales, Tensor? bias, bool fast)"
    " -> Tensor",
    _run,
    _output,
)
