"""The public function: checks its arguments, and runs the kernels."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_cudnn_attention

from runner.kernels.arguments import check_type, common_gpu, on_device
from runner.kernels.attention8 import kernel
from runner.kernels.attention8.plan import WIDTHS, Plan, pays
from runner.kernels.operators import needs_operator, register

#: Of one tensor, over its batch and heads. The kernels count them in 32 bits.
MAX_TOKENS = 2**29


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    quantize: bool | None = None,
) -> Tensor:
    """softmax(q @ kᵀ × scale) @ v in 8 bits, from bf16 to bf16, on Hopper. Forward only.

    Shapes are those of torch's scaled_dot_product_attention: [batch, heads, tokens, width], with
    any strides. The width is 64 or 128. k and v may have fewer heads, each serving a group of q's.
    With `causal`, query i sees keys 0 to i. `scale` is 1/√width by default.

    Where quantizing can't pay, as with few tokens, it runs cuDNN's bf16 kernel instead.
    `quantize=True` or `False` settles that.
    """
    _check(q, k, v)
    if scale is not None and not isinstance(scale, (int, float)):
        raise TypeError(f"scale must be a Python number, not {type(scale).__name__}")
    run = torch.ops.runner.attention if needs_operator("attention", q, k, v) else _launch
    common_gpu(q=q, k=k, v=v)
    return run(q, k, v, bool(causal), scale, quantize)


def _check(q: Tensor, k: Tensor, v: Tensor) -> None:
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_type(name, x, torch.bfloat16)
        if x.dim() != 4 or x.numel() == 0:
            raise ValueError(
                f"{name} must be [batch, heads, tokens, width] and not empty, not {list(x.shape)}"
            )
    if k.shape != v.shape:
        raise ValueError(f"k and v must have one shape, not {list(k.shape)} and {list(v.shape)}")
    if q.shape[0] != k.shape[0] or q.shape[3] != k.shape[3] or q.shape[1] % k.shape[1] != 0:
        raise ValueError(
            "q must have the batch and width of k, and a multiple of its heads: "
            f"they are {list(q.shape)} and {list(k.shape)}"
        )
    if q.shape[3] not in WIDTHS:
        raise ValueError(
            f"the width must be 64 or 128, not {q.shape[3]}: pad it with zeros, and pass `scale`"
        )


def _launch(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, quantize: bool | None = None
) -> Tensor:
    major, minor = torch.cuda.get_device_capability(q.device)
    if major != 9:
        raise ValueError(f"attention needs a Hopper card (sm_90); {q.device} is sm_{major}{minor}")
    width = q.shape[3]
    if max(q.numel(), k.numel()) > MAX_TOKENS * width:
        raise ValueError(f"batch × heads × tokens may be at most {MAX_TOKENS:,}: split the batch")
    out, (q, k, v) = _new_output(q), map(_aligned, (q, k, v))
    scale = width**-0.5 if scale is None else scale
    if quantize is False and not _cudnn_serves(q, k, v, causal, scale):
        raise ValueError("cuDNN is turned off, or refuses these inputs: leave out quantize=False")
    if quantize or (quantize is None and quantizes(q, k, v, causal, scale)):
        with on_device(q.get_device()):
            kernel.run(Plan(width, causal), q, k, v, out, scale)
        return out
    # The public function would need torch's global choice of back ends changed.
    found = torch._scaled_dot_product_cudnn_attention(
        q, k, v, None, False, is_causal=causal, scale=scale
    )[0]
    return found if found.stride() == out.stride() else out.copy_(found)


def quantizes(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float = 1) -> bool:
    """What `attention` does by default."""
    return pays(q.shape, k.shape, causal) or not _cudnn_serves(q, k, v, causal, scale)


def _cudnn_serves(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float) -> bool:
    operands = SDPAParams(q, k, v, None, 0.0, causal, q.shape[1] != k.shape[1])
    return scale > 0 and can_use_cudnn_attention(operands)


def _new_output(q: Tensor, *_: object) -> Tensor:
    """A token's heads lie side by side if they do in q, so that joining them copies nothing."""
    batch, heads, queries, width = q.shape
    if q.stride(1) < q.stride(2):
        return q.new_empty((batch, queries, heads, width)).transpose(1, 2)
    return q.new_empty(q.shape)


def _aligned(x: Tensor) -> Tensor:
    """The kernels read a token's channels 16 bytes at a time."""
    *strides, step = x.stride()
    if step == 1 and x.data_ptr() % 16 == 0 and all(stride % 8 == 0 for stride in strides):
        return x
    return x.clone(memory_format=torch.contiguous_format)


register(
    "attention(Tensor q, Tensor k, Tensor v, bool causal, float? scale, bool? quantize=None)"
    " -> Tensor",
    _launch,
    _new_output,
)
