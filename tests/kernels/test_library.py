"""`runner.kernels` as its users meet it. tests/gpu checks what the functions compute."""

import inspect
import pkgutil
import subprocess
import sys

import pytest
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from runner import kernels
from runner.kernels import fp8_gemm, nvfp4_pack, quantize_fp8
from runner.kernels.fp8 import gemm

ONE = torch.tensor(1.0)


def e4m3(*shape):
    return torch.zeros(shape).to(torch.float8_e4m3fn)


def test_importing_loads_neither_the_harness_nor_a_compiler():
    code = (
        "import sys, torch, runner; before = set(sys.modules)\n"
        "import runner.kernels.driver, runner.kernels.fp8.hopper.kernel\n"
        "print(*before); print(*set(sys.modules) - before)"
    )
    before, added = map(
        str.split, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    )
    assert not {"hydra", "omegaconf", "pandas"} & {*before, *added}
    packages = {name.partition(".")[0] for name in added}
    assert packages - sys.stdlib_module_names == {"runner"}
    assert {name.split(".")[1] for name in added if "runner." in name} <= {"kernels", "files"}


def test_no_submodule_can_shadow_a_function():
    assert not {module.name for module in pkgutil.iter_modules(kernels.__path__)} & {
        *kernels.__all__
    }
    assert all(inspect.isfunction(getattr(kernels, name)) for name in kernels.__all__)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x8": torch.zeros(4, 32)}, TypeError, "x8 .* torch.float8_e4m3fn, not torch.float32"),
        ({"w8": None}, TypeError, "w8 .* not NoneType"),
        ({"x_scales": 0.5}, TypeError, "x_scales .* torch.float32, not float"),
        ({"w_scales": ONE.half()}, TypeError, "w_scales .* not torch.float16"),
        ({"x_scales": torch.ones(4, 1)}, ValueError, "w_scales is needed too"),
        ({"w_scales": torch.ones(4)}, ValueError, r"\[4, 1\] and \[8, 1\] for rows"),
        ({"x_scales": torch.ones(4, 2), "w_scales": ONE}, ValueError, r"\[1, 1\] for blocks"),
        ({"w_scales": AsyncCollectiveTensor(ONE)}, TypeError, "pass the plain tensor"),
        ({"bias": torch.ones(8)}, TypeError, "bias .* torch.bfloat16, not torch.float32"),
        ({"bias": torch.ones(4).bfloat16()}, ValueError, r"bias must have shape \[8\]"),
        ({"bias": torch.ones(16).bfloat16()[::2]}, ValueError, "use bias.clone"),
        ({"x8": e4m3(2, 4, 32)}, ValueError, r"x8 must be a matrix .* \[2, 4, 32\]"),
        ({"x8": e4m3(4, 0)}, ValueError, "not empty"),
        ({"w8": e4m3(32, 8)}, ValueError, r"share K, and are \[4, 32\] and \[32, 8\]"),
        ({"w8": e4m3(32, 8).t()}, ValueError, r"strides \(1, 8\): use w8.contiguous"),
        ({"x8": e4m3(136)[8:].view(4, 32)}, ValueError, "x8 must start at a multiple of 16 bytes"),
        ({}, ValueError, "one CUDA device: x8 is on cpu, w8 is on cpu, x_scales is on cpu"),
    ],
)
def test_fp8_gemm_names_a_bad_argument(change, error, message):
    with pytest.raises(error, match=message):
        fp8_gemm(**{"x8": e4m3(4, 32), "w8": e4m3(8, 32), "x_scales": ONE} | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.ones(4, 16).double()}, TypeError, "torch.float32, not torch.float64"),
        ({"x": torch.ones(16)}, ValueError, "x must be a matrix"),
        ({"x": torch.ones(4, 32)[:, :16]}, ValueError, "use x.contiguous"),
        ({"scale": 2}, TypeError, "scale .* not int"),
        ({"scale": torch.ones(2)}, ValueError, "one value"),
        ({"convention": "mx"}, ValueError, "comfy or torchao"),
        ({"scale": torch.ones((), device="meta")}, ValueError, "one CUDA device: x is on cpu"),
    ],
)
def test_nvfp4_pack_names_a_bad_argument(change, error, message):
    with pytest.raises(error, match=message):
        nvfp4_pack(**{"x": torch.ones(4, 16)} | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.ones(4, 16).double()}, TypeError, "torch.float32, not torch.float64"),
        ({"x": torch.ones(2, 4, 16)}, ValueError, "x must be a matrix"),
        ({"x": torch.ones(65)[1:].view(4, 16)}, ValueError, "multiple of 16 bytes"),
        ({"x": torch.ones(1, 2**18 + 8), "scaling": "row"}, ValueError, "may have 262144 values"),
        ({"x": AsyncCollectiveTensor(torch.ones(4, 16))}, TypeError, "pass the plain tensor"),
        ({"scaling": "rows"}, ValueError, "'tensor', 'row' or 'block'"),
        ({"scaling": "row", "scale": ONE}, ValueError, "leave out scale"),
        ({"scale": torch.ones(2)}, ValueError, "one value"),
        ({}, ValueError, "one CUDA device: x is on cpu"),
    ],
)
def test_quantize_fp8_names_a_bad_argument(change, error, message):
    with pytest.raises(error, match=message):
        quantize_fp8(**{"x": torch.ones(4, 16)} | change)


@pytest.mark.parametrize(
    ("scaling", "shapes"),
    [("tensor", [(), ()]), ("row", [(5, 1), (130, 1)]), ("block", [(5, 3), (2, 3)])],
)
def test_a_layer_traces_into_one_graph_with_the_right_shapes(scaling, shapes):
    def layer(x, w, bias):
        (x8, x_scales), (w8, w_scales) = (
            quantize_fp8(x, scaling),
            quantize_fp8(w, scaling, weight=True),
        )
        return fp8_gemm(x8, w8, x_scales, w_scales, bias=bias), x_scales, w_scales

    inputs = [torch.empty(size, device="meta").bfloat16() for size in ((5, 260), (130, 260), 130)]
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        out, *scales = compiled(*map(torch.nn.Parameter, inputs))
    assert (out.shape, out.dtype, out.requires_grad) == ((5, 130), torch.bfloat16, False)
    assert [tensor.shape for tensor in scales] == shapes


@pytest.mark.parametrize(
    ("n", "k", "x_shape", "w_shape", "kind"),
    [
        (64, 64, (1, 1), None, "tensor"),
        (64, 64, (), (1, 1), "tensor"),
        (64, 64, (1, 1), (1, 1), "row"),
        (64, 64, ("m", 1), (1, 1), "row"),
        (2, 256, (), (1, 2), "row"),
        (2, 256, ("m", 2), (1, 2), "block"),
        (200, 64, ("m", 1), (2, 1), "block"),
        (128, 16384, ("m", 128), (1, 128), "block"),
    ],
)
def test_the_kind_of_scales_does_not_depend_on_m(n, k, x_shape, w_shape, kind):
    for m in 1, 2, 128:
        x_scales = torch.ones([m if size == "m" else size for size in x_shape])
        w_scales = None if w_shape is None else torch.ones(w_shape)
        assert gemm._scaling(m, n, k, x_scales, w_scales).value == kind
