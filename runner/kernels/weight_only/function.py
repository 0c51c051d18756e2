"""The public function: checks its arguments, and picks a way for their shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from runner.kernels.arguments import check_matrix, check_scale, check_type, common_gpu, form_of
from runner.kernels.nvfp4.reference import packed_shapes, unpack
from runner.kernels.operators import needs_operator, register
from runner.kernels.weight_only import kernel, plan
from runner.kernels.weight_only.kernel import Weight

#: With more rows, expanding the weight once costs less than doing so for each 64 of them.
MOST_FUSED_ROWS = 256
_FP8 = torch.float8_e4m3fn
_MOST_FORMS = 2**14
_READY: dict[object, Callable[..., list[Tensor]]] = {}


def weight_only_gemm(
    x: Tensor, codes: Tensor, *scales: Tensor, bias: Tensor | None = None
) -> Tensor:
    """x[..., K] @ w[N,K]ᵀ + bias in bf16, for a weight as `quantize_fp8` or `nvfp4_pack` gives it.

    Pass all that either returns, as in `weight_only_gemm(x, *nvfp4_pack(w))`.
    """
    if len(scales) not in (1, 2):
        raise TypeError("after x, pass all that quantize_fp8 or nvfp4_pack returned")
    return products(x, [codes, scales[0] if scales[1:] else None, scales[-1], bias])[0]


def products(x: Tensor, fields: list[Tensor | None]) -> list[Tensor]:
    """Of x with up to three weights of one format. `fields` are those of one `Weight` each."""
    if needs_operator("weight_only_gemm", x, *fields):
        return torch.ops.runner.weight_only_gemm(x, fields)
    return _run(x, fields)


def is_fused(m: int, codes: Tensor) -> bool:
    """Whether the weight is expanded in registers. TMA needs rows of whole 16 bytes."""
    fits = 0 < m <= MOST_FUSED_ROWS and len(codes) % 4 == 0 and codes.shape[1] % 16 == 0
    return fits and kernel.suits(codes.device)


def exact_weight(codes: Tensor, blocks: Tensor | None, scales: Tensor) -> Tensor:
    """In fp32."""
    return codes.float() * scales.view(-1, 1) if blocks is None else unpack(codes, blocks, scales)


def _run(x: Tensor, fields: Sequence[Tensor | None]) -> list[Tensor]:
    # Checking and choosing cost the host more than launching, so they are done once per weight.
    key = (
        form_of(x),
        *[
            (each.data_ptr(), each.shape, each.dtype, each.is_contiguous())
            if isinstance(each, Tensor)
            else type(each)
            for each in fields
        ],
    )
    if (way := _READY.get(key)) is None:
        for weight in _weights(fields):
            _check(x, *weight)
        if len(_READY) >= _MOST_FORMS:
            _READY.clear()
        way = _READY[key] = _choose(x, _weights(fields))
    return way(x, fields)


def _weights(fields: Sequence[Any]) -> list[Weight]:
    return [Weight(*fields[first : first + 4]) for first in range(0, len(fields), 4)]


def _choose(x: Tensor, weights: list[Weight]) -> Callable[..., list[Tensor]]:
    m, device = x.shape[:-1].numel(), x.device
    if all(is_fused(1, weight.codes) for weight in weights):
        for tokens in plan.TOKENS:  # So that no later M compiles, as in a graph's capture.
            kernel.loaded(plan_for(tokens, weights), device.index)
        if is_fused(m, weights[0].codes):
            return kernel.Launcher(plan_for(m, weights), x, weights)
    is_in_triton = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)
    way = _expand_first if is_in_triton else _in_plain_torch
    return lambda x, fields: [way(x, *weight) for weight in _weights(fields)]


def plan_for(m: int, weights: Sequence[Weight]) -> plan.Plan:
    codes, is_fp4 = weights[0].codes, weights[0].blocks is not None
    k = codes.shape[1] * (2 if is_fp4 else 1)
    sms = torch.cuda.get_device_properties(codes.device).multi_processor_count
    return plan.choose(is_fp4, m, kernel.tiles_of(weights), k, sms)


def _expand_first(
    x: Tensor, codes: Tensor, blocks: Tensor | None, scales: Tensor, bias: Tensor | None
) -> Tensor:
    from runner.kernels.weight_only.expansion import expanded  # Triton is slow to import.

    return linear(x, expanded(codes, blocks, scales, x.dtype), bias)


def _in_plain_torch(
    x: Tensor, codes: Tensor, blocks: Tensor | None, scales: Tensor, bias: Tensor | None
) -> Tensor:
    wide_bias = None if bias is None else bias.float()
    return linear(x.float(), exact_weight(codes, blocks, scales), wide_bias).to(x.dtype)


def _check(
    x: Tensor, codes: Tensor, blocks: Tensor | None, scales: Tensor, bias: Tensor | None
) -> None:
    check_type("x", x, torch.bfloat16)
    check_matrix("codes", codes, _FP8 if blocks is None else torch.uint8)
    n, k = len(codes), codes.shape[1] * (1 if blocks is None else 2)
    if x.shape[-1:] != (k,):
        raise ValueError(f"x and w[N,K] must share K, and are {list(x.shape)} and {[n, k]}")
    check_type("scales", scales, torch.float32)
    if blocks is not None:
        check_scale(scales)
        check_matrix("block_scales", blocks, _FP8)
        if (codes.shape, blocks.shape) != packed_shapes((n, k)):
            raise ValueError("the weight must be as nvfp4_pack gives it with convention='comfy'")
    elif scales.shape not in ((), (1,), (1, 1), (n,), (n, 1)):
        raise ValueError(f"scales has shape {list(scales.shape)}: give one value, or {[n, 1]}")
    if bias is not None:
        check_type("bias", bias, torch.bfloat16)
        if bias.shape != (n,):
            raise ValueError(f"bias must have shape {[n]}, and has {list(bias.shape)}")
    given = {"x": x, "codes": codes, "block_scales": blocks, "scales": scales, "bias": bias}
    tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
    if all(tensor.is_cpu for tensor in tensors.values()):
        return
    common_gpu(**tensors)
    for name, tensor in tensors.items():
        alignment = 16 if name in ("x", "codes", "block_scales") else 1
        if not tensor.is_contiguous() or tensor.data_ptr() % alignment:
            raise ValueError(f"{name} must be contiguous and aligned: use {name}.clone()")


register(
    "weight_only_gemm(Tensor x, Tensor?[] weights) -> Tensor[]",
    _run,
    lambda x, fields: [x.new_empty((*x.shape[:-1], codes.shape[0])) for codes in fields[::4]],
)
