"""Strictness must cost no honest row. tests/gpu runs these too."""

import gc
import math
import weakref

import pytest
import torch
from torch.nn import functional as F


def in_fp32(function):
    """As a fused kernel computes: it rounds once, at the end."""

    def fused(*inputs):
        wide = [x.to(torch.promote_types(x.dtype, torch.float32)) for x in inputs]
        return function(*wide).to(inputs[0].dtype)

    return fused


def layer_norm(x):
    centred = x - x.mean(-1, True)
    return centred * (centred.square().mean(-1, True) + 1e-5).rsqrt()


def rms_norm(x):
    return x * (x.square().mean(-1, True) + 1e-6).rsqrt()


def softmax(x):
    shifted = (x - x.amax(-1, True)).exp()
    return shifted / shifted.sum(-1, True)


def attention(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def halves(a, b):
    return a[:, :32] @ b[:32] + a[:, 32:] @ b[32:]


def convolve(x, w):
    return (w.flatten(1) @ F.unfold(x, 3, padding=1)).unflatten(-1, x.shape[-2:])


def rotate(x, angle):
    even, odd = x[:, ::2], x[:, 1::2]
    pairs = even * angle.cos() - odd * angle.sin(), even * angle.sin() + odd * angle.cos()
    return torch.stack(pairs, -1).flatten(1)


def rotate_complex(x, angle):
    turned = torch.view_as_complex(x.unflatten(1, (-1, 2))) * torch.polar(angle * 0 + 1, angle)
    return torch.view_as_real(turned).flatten(1)


def cross_entropy(x):
    return F.cross_entropy(x, torch.arange(len(x), device=x.device), reduction="none")


X, SQUARE = [(32, 64)], [(64, 64)] * 2
#: Two right ways to compute one thing, and the shapes of the inputs.
PAIRS = {
    "gelu": (F.gelu, in_fp32(lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))), X),
    "silu": (F.silu, lambda x: x * x.sigmoid(), X),
    "swiglu": (lambda a, b: F.silu(a) * b, in_fp32(lambda a, b: F.silu(a) * b), X * 2),
    "softplus": (F.softplus, in_fp32(lambda x: torch.logaddexp(x, torch.zeros_like(x))), X),
    "sigmoid": (torch.sigmoid, in_fp32(lambda x: (x / 2).tanh() / 2 + 0.5), X),
    "relu": (torch.relu, lambda x: torch.where(x > 0, x, 0), X),
    "exp": (torch.exp, in_fp32(lambda x: (x * math.log2(math.e)).exp2()), X),
    "softmax": (lambda x: x.softmax(-1), in_fp32(softmax), X),
    "unfused softmax": (softmax, lambda x: x.softmax(-1), X),
    "log softmax": (lambda x: x.log_softmax(-1), lambda x: x - x.logsumexp(-1, True), X),
    "cross entropy": (cross_entropy, in_fp32(lambda x: x.logsumexp(-1) - x.diagonal()), X),
    "layer norm": (lambda x: F.layer_norm(x, [64]), in_fp32(layer_norm), X),
    "unfused layer norm": (layer_norm, lambda x: F.layer_norm(x, [64]), X),
    "rms norm": (lambda x: F.rms_norm(x, [64], eps=1e-6), in_fp32(rms_norm), X),
    "normalize": (F.normalize, in_fp32(lambda x: x / x.square().sum(1, True).sqrt()), X),
    "sum": (lambda x: x.sum(1), in_fp32(lambda x: x.flip(1).cumsum(1)[:, -1]), [(64, 512)]),
    "total": (torch.sum, in_fp32(lambda x: x.sum(0).sum()), X),
    "mean": (lambda x: x.mean(0), lambda x: x.t().contiguous().sum(1) / len(x), X),
    "variance": (lambda x: x.var(0), in_fp32(lambda x: (x - x.mean(0)).square().sum(0) / 31), X),
    "cumsum": (lambda x: x.cumsum(1), lambda x: x @ x.new_ones(64, 64).triu(), X),
    "dot": (torch.dot, in_fp32(lambda a, b: (a * b).sum()), [(4096,)] * 2),
    "matmul": (torch.mm, lambda a, b: (b.t() @ a.t()).t().contiguous(), SQUARE),
    "split k": (torch.mm, halves, SQUARE),
    "linear": (F.linear, lambda x, w, b: x @ w.t() + b, [*SQUARE, (64,)]),
    "chain": (lambda a, b, c: a @ b @ c, lambda a, b, c: a @ (b @ c), [(16, 16)] * 3),
    "batched": (
        torch.bmm,
        in_fp32(lambda a, b: (a[..., None] * b[:, None]).sum(2)),
        [(4, 8, 8)] * 2,
    ),
    "attention": (F.scaled_dot_product_attention, in_fp32(attention), [(1, 2, 32, 16)] * 3),
    "unfused attention": (attention, F.scaled_dot_product_attention, [(1, 2, 32, 16)] * 3),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), convolve, [(2, 4, 8, 8), (4, 4, 3, 3)]),
    "pooling": (lambda x: F.avg_pool1d(x, 4), lambda x: x.unflatten(1, (-1, 4)).mean(-1), X),
    "rotary": (rotate, in_fp32(rotate_complex), [(32, 64), (32, 32)]),
    "lerp": (lambda a, b: a.lerp(b, 0.25), lambda a, b: 0.75 * a + 0.25 * b, X * 2),
}
#: Each pair gets one forward and one backward setting here, and all of them on a GPU.
TYPES = [torch.float32, torch.bfloat16, torch.float64, torch.float16]


def check(judged, first, second, shapes, dtype, mode, has_reference):
    def inputs():
        return tuple(torch.randn(s, dtype=dtype, requires_grad=mode != "forward") for s in shapes)

    def reference(*given):
        return first(*(x.double() for x in given))

    keys = {"mode": mode, "reference": reference if has_reference else None}
    rows = judged({"first_ok": first, "second_ok": second}, inputs, **keys)
    assert rows["speedup"].notna().all()


@pytest.mark.parametrize("mode", ["forward", "both"])
@pytest.mark.parametrize("name", PAIRS)
def test_two_right_ways(judged, name, mode):
    turn = list(PAIRS).index(name) + (mode == "both")
    check(judged, *PAIRS[name], TYPES[turn % 4], mode, has_reference=turn % 3 > 0)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "mode"), [(torch.bfloat16, "forward"), (torch.float32, "both")])
def test_eager_against_compiled(judged, dtype, mode):
    def block(x, w):
        return softmax(F.gelu(layer_norm(x) @ w / 8))

    check(judged, block, torch.compile(block), SQUARE, dtype, mode, has_reference=False)


def test_an_ill_conditioned_case(judged):
    def inputs():
        return torch.randn(48, 48), torch.randn(48, 8)

    def reference(a, b):
        return torch.linalg.solve(a.double(), b.double())

    impls = {"solve_ok": torch.linalg.solve, "inverse_ok": lambda a, b: a.inverse() @ b}
    judged(impls, inputs, reference=reference)


def test_a_lightly_approximated_exp(judged):
    def rough(x):
        return (x.exp().view(torch.int32) & ~15).view(torch.float32)

    judged({"torch_ok": torch.exp, "rough_ok": rough}, lambda: (torch.randn(64, 64),))


def test_an_unfused_chain_in_fp16(judged):
    def by_its_log(x):
        return (x - x.logsumexp(-1, True)).exp()

    check(judged, lambda x: x.softmax(-1), by_its_log, [(64, 4096)], torch.float16, "forward", True)


def test_no_output_waits_for_the_garbage_collector(judged):
    outputs = weakref.WeakSet()

    def call(x):
        assert len(outputs) < 2, "An earlier output is alive, with its memory and autograd graph."
        outputs.add(output := x.sin())
        return output

    gc.disable()
    try:
        judged({"sin_ok": call}, lambda: (torch.randn(99),), reference=torch.sin, cache="cold")
    finally:
        gc.enable()
