"""Our kernels are right under every tracer, and lose no gradient in silence."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from runner.kernels import (
    attention,
    fp8_gemm,
    nvfp4_pack,
    nvfp4_unpack,
    quantize_fp8,
    weight_only_gemm,
)


def gemm(x):
    (x8, x_scales), (w8, w_scales) = quantize_fp8(x, "row"), quantize_fp8(x.flip(0), "row")
    return fp8_gemm(x8, w8, x_scales, w_scales)


def with_scale(x):
    return quantize_fp8(x, scale=x.float().abs().amax() / 448)[0].float()


def attend(x):
    return attention(*[x.view(1, 2, -1, 128)] * 3, quantize=True)


def attend_in_bf16(x):
    return attention(*[x.view(1, 2, -1, 128)] * 3, quantize=False)


def round_trip(x):
    return nvfp4_unpack(*nvfp4_pack(x), shape=x.shape)


def weight_only(x):
    return weight_only_gemm(x, *quantize_fp8(x.flip(0), "row"))


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "compile": lambda f, x: torch.compile(f, fullgraph=True, backend="aot_eager"),
    "export": lambda f, x: torch.export.export(Module(f), (x,), strict=False).module(),
    "strict export": lambda f, x: torch.export.export(Module(f), (x,), strict=True).module(),
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "make_fx on fakes": lambda f, x: make_fx(f, tracing_mode="fake")(x),
    "jit": lambda f, x: torch.jit.trace(f, x),
}


@pytest.fixture(params=[gemm, with_scale, attend, attend_in_bf16, round_trip, weight_only])
def function(request):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs Hopper")
    return request.param


def draw():
    return torch.randn(256, 256, device="cuda", dtype=torch.bfloat16)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_gives_the_eager_answer_on_new_inputs(function, tracer):
    traced, x = TRACERS[tracer](function, draw()), draw()
    with torch.jit.optimized_execution(False):  # TorchScript's fuser knows no 8-bit floats.
        assert torch.equal(traced(x), function(x))


def test_fake_tensors_launch_nothing(function):
    x = draw()
    with FakeTensorMode() as mode:
        found = function(mode.from_tensor(x))
    torch.cuda.synchronize()
    assert (found.shape, found.dtype) == (function(x).shape, function(x).dtype)


def test_no_gradient_is_lost_in_silence(function):
    x = draw().requires_grad_()
    with pytest.raises(ValueError, match="no backward pass"):
        function(x)
    with pytest.raises(ValueError, match="no backward pass"):
        make_fx(function)(draw())(x).float().sum().backward()
    with forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
        function(forward_ad.make_dual(draw(), draw()))
    with torch.no_grad():
        assert torch.equal(function(x), function(x.detach()))
