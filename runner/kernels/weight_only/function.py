"""The public function: checks its arguments, and picks a way for their shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from runner.kernels.arguments import capability_of, check_matrix, check_type, common_gpu, form_of
from runner.kernels.integers import ceil_div
from runner.kernels.operators import needs_operator, register
from runner.kernels.weight_only import arrangement, kernel, plan
from runner.kernels.weight_only.kernel import Weight

#: With more rows, expanding the weight once costs less than doing so for each 128 of them.
MOST_FUSED_ROWS = 256
_MOST_FORMS = 2**14
_READY: dict[object, Callable[..., list[Tensor]]] = {}


def weight_only_gemm(
    x: Tensor, codes: Tensor, scales: Tensor, *, bias: Tensor | None = None
) -> Tensor:
    """x[..., K] @ w[N,K]ᵀ + bias in bf16, for w as `quantize_fp8` or `nvfp4_arrange` gives it."""
    return products(x, [codes, scales, bias])[0]


def products(x: Tensor, fields: list[Tensor | None]) -> list[Tensor]:
    """Of x with up to three weights of one format. `fields` are those of each `Weight` in turn."""
    if not needs_operator("weight_only_gemm", x, *fields):
        return _run(x, fields)
    # torch.jit.trace takes no list that holds None.
    places = [place for place, field in enumerate(fields) if field is not None]
    return torch.ops.runner.weight_only_gemm(x, [fields[place] for place in places], places)


def is_fused(m: int, k: int, weight: Weight) -> bool:
    """Whether the weight is expanded in registers. TMA needs rows of whole 16 bytes."""
    fits = 0 < m <= MOST_FUSED_ROWS and weight.rows % 4 == 0 and k % 16 == 0
    return fits and kernel.suits(weight.codes.device)


def plan_for(m: int, k: int, weights: Sequence[Weight]) -> plan.Plan | plan.VectorPlan:
    sms = torch.cuda.get_device_properties(weights[0].codes.device).multi_processor_count
    is_fp4, rows = weights[0].is_fp4, [weight.rows for weight in weights]
    if m == 1:
        return plan.for_a_vector(is_fp4, rows, k, sms)
    return plan.choose(is_fp4, m, rows, k, sms)


def exact_weight(weight: Weight, k: int) -> Tensor:
    """In fp32."""
    values = arrangement.values_of(weight.codes) if weight.is_fp4 else weight.codes.float()
    return values[: weight.rows, :k].mul_(weight.scales.view(-1, 1))


def _run(x: Tensor, fields: Sequence[Tensor | None]) -> list[Tensor]:
    # Checking and choosing cost the host more than launching, so they are done once per weight.
    forms = [
        (each.data_ptr(), each.shape, each.dtype, each.is_contiguous())
        if each is not None and isinstance(each, Tensor)  # That is slow to deny.
        else type(each)
        for each in fields
    ]
    if (way := _READY.get(key := (form_of(x), *forms))) is None:
        for weight in _weights(fields):
            _check(x, weight)
        if len(_READY) >= _MOST_FORMS:
            _READY.clear()
        way = _READY[key] = _choose(x, _weights(fields))
    return way(x, fields)


def _weights(fields: Sequence[Any]) -> list[Weight]:
    return [Weight(*fields[first : first + 3]) for first in range(0, len(fields), 3)]


def _choose(x: Tensor, weights: list[Weight]) -> Callable[..., list[Tensor]]:
    m, k, device = x.shape[:-1].numel(), x.shape[-1], x.device
    if all(is_fused(1, k, weight) for weight in weights):
        for tokens in (1, *plan.TOKENS):  # So that no later M compiles, as in a graph's capture.
            kernel.loaded(plan_for(tokens, k, weights), device.index)
        if is_fused(m, k, weights[0]):
            return kernel.Launcher(plan_for(m, k, weights), x, weights)
    way = expand_first if capability_of(device) >= (8, 9) else _in_plain_torch
    return lambda x, fields: [way(x, weight) for weight in _weights(fields)]


def expand_first(x: Tensor, weight: Weight) -> Tensor:
    from runner.kernels.weight_only.expansion import expanded  # Triton is slow to import.

    return linear(x, expanded(weight, x.shape[-1], x.dtype), weight.bias)


def _in_plain_torch(x: Tensor, weight: Weight) -> Tensor:
    wide_bias = None if weight.bias is None else weight.bias.float()
    return linear(x.float(), exact_weight(weight, x.shape[-1]), wide_bias).to(x.dtype)


def _check(x: Tensor, weight: Weight) -> None:
    codes, scales, bias = weight
    check_type("x", x, torch.bfloat16)
    check_type("codes", codes, torch.float8_e4m3fn, torch.int32)
    check_type("scales", scales, torch.float32)
    k = x.shape[-1] if x.dim() else 0
    if weight.is_fp4:
        pieces = ceil_div(scales.numel(), plan.TILE), ceil_div(k, plan.STEP)
        if scales.dim() != 1 or codes.shape != (*pieces, 2, arrangement.WORDS):
            raise ValueError(f"codes and scales must be nvfp4_arrange's, for a weight with K={k}")
    else:
        check_matrix("codes", codes, torch.float8_e4m3fn)
        if k != codes.shape[1]:
            raise ValueError(f"x and w[N,K] must share K, and have {k} and {codes.shape[1]}")
    n = weight.rows
    if scales.shape not in ((), (1,), (1, 1), (n,), (n, 1)):
        raise ValueError(f"scales has shape {list(scales.shape)}: give one value, or {[n, 1]}")
    tensors = {"x": x, "codes": codes, "scales": scales}
    if bias is not None:
        check_type("bias", bias, torch.bfloat16)
        if bias.shape != (n,):
            raise ValueError(f"bias must have shape {[n]}, and has {list(bias.shape)}")
        tensors["bias"] = bias
    if all(tensor.is_cpu for tensor in tensors.values()):
        return
    common_gpu(**tensors)
    for name, tensor in tensors.items():
        if not tensor.is_contiguous() or (name in ("x", "codes") and tensor.data_ptr() % 16):
            raise ValueError(
                f"{name} must be contiguous and aligned: use {name}.contiguous().clone()"
            )


def _fields(tensors: list[Tensor], places: list[int]) -> list[Tensor | None]:
    by_place = dict(zip(places, tensors, strict=True))
    return [by_place.get(place) for place in range(ceil_div(places[-1] + 1, 3) * 3)]


register(
    "weight_only_gemm(Tensor x, Tensor[] tensors, int[] places) -> Tensor[]",
    lambda x, *given: _run(x, _fields(*given)),
    lambda x, *given: [x.new_empty((*x.shape[:-1], w.rows)) for w in _weights(_fields(*given))],
)
