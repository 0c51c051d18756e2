"""weight_only_gemm against the product with the exactly expanded weight."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from runner.kernels import weight_only_gemm
from runner.kernels.weight_only import kernel, plan
from runner.kernels.weight_only.function import MOST_FUSED_ROWS, products
from tests.kernels.test_weight_only import weight

PRECISIONS = ["fp8", "nvfp4"]


def assert_is_the_product(found, x, exact, bias=0):
    expected = x.double() @ exact.double().T + bias
    # A row of the weight may be thousands of times another, so each has its own scale.
    scale = expected.abs() + exact.double().norm(dim=1)
    if len(x) > MOST_FUSED_ROWS:  # Each weight is rounded to bf16 first.
        scale += x.double().abs() @ exact.double().abs().T
    assert ((found - expected).abs() <= 2**-8 * scale).all(), len(x)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("size", [(16, 32), (144, 80), (1040, 1824), (6144, 4096), (4096, 14336)])
def test_any_m(precision, size):
    packed, exact = weight(precision, *size, "cuda")
    bias = torch.randn(size[0], device="cuda").bfloat16()
    for m in (0, 1, 7, 9, 16, 33, 64, 65, 129, 256, 257):
        x = torch.randn(m, size[1], device="cuda").bfloat16()
        assert_is_the_product(weight_only_gemm(x, *packed, bias=bias), x, exact, bias)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_picks_out_each_weight_exactly(precision):
    (codes, scales), _ = weight(precision, 256, 256, "cuda")
    x, ones = torch.eye(256).bfloat16(), torch.ones_like(scales)
    on_host = weight_only_gemm(x, codes.cpu(), ones.cpu())
    assert torch.equal(weight_only_gemm(x.cuda(), codes, ones).cpu(), on_host)
    singly = [weight_only_gemm(row, codes, ones) for row in x.cuda()]
    assert torch.equal(torch.stack(singly).cpu(), on_host)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_rows_that_do_not_fill_a_block(precision):
    (codes, scales), exact = weight(precision, 48, 528, "cuda")
    cut = codes[:36] if precision == "fp8" else codes, scales[:36]
    for m in (1, 2):
        x = torch.randn(m, 528, device="cuda").bfloat16()
        assert_is_the_product(weight_only_gemm(x, *cut), x, exact[:36])


@pytest.mark.parametrize("numbers", [(1, 1, 1), (1, 4, 3), (2, 2, 8), (5, 1, 2)])
def test_other_plans(numbers):
    if not kernel.suits(torch.device("cuda")):
        pytest.skip("needs Hopper")
    packed, exact = weight("nvfp4", 400, 6432, "cuda")
    x = torch.randn(13, 6432, device="cuda").bfloat16()
    launch = kernel.Launcher(plan.Plan(True, 16, *numbers), x, [kernel.Weight(*packed)])
    assert_is_the_product(first := launch(x)[0], x, exact)
    assert all(torch.equal(launch(x)[0], first) for _ in range(200))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_three_weights_in_one_launch(precision):
    weights = [weight(precision, n, 2080, "cuda") for n in (400, 16, 256)]
    biases = [None, torch.randn(16, device="cuda").bfloat16(), None]
    fields = [f for (w, _), bias in zip(weights, biases, strict=True) for f in (*w, bias)]
    for m in (1, 70):
        x = torch.randn(m, 2080, device="cuda").bfloat16()
        for found, (_, exact), bias in zip(products(x, fields), weights, biases, strict=True):
            assert_is_the_product(found, x, exact, 0 if bias is None else bias)


@pytest.mark.parametrize("m", [1, 2])
def test_it_sees_a_weight_that_the_previous_kernel_wrote(m):
    (codes, scales), _ = weight("fp8", 4096, 4096, "cuda")
    x, held = torch.randn(m, 4096, device="cuda").bfloat16(), torch.empty_like(codes)
    sources = [codes, codes.view(torch.uint8).flip(0).view(codes.dtype)]
    expected = [weight_only_gemm(x, each, scales) for each in sources]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = []
        for each in sources * 10:
            torch.add(each.view(torch.int32), 0, out=held.view(torch.int32))
            found.append(weight_only_gemm(x, held, scales))
    graph.replay()
    assert all(map(torch.equal, found, expected * 10))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_chain_of_calls_that_overlap(precision):
    packed, _ = weight(precision, 2048, 2048, "cuda")
    codes, scales = packed[0], packed[1].flatten()
    x = torch.randn(1, 2048, device="cuda").bfloat16()
    scales = scales / weight_only_gemm(x, *packed).float().std()

    def chain(after_each):
        y = x
        for _ in range(6):
            y = weight_only_gemm(y, codes, scales)
            after_each()
        return y

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = chain(lambda: None)
    for _ in range(20):
        x.normal_()
        graph.replay()
        assert found.isfinite().all() and torch.equal(found, chain(torch.cuda.synchronize))


def test_a_new_m_can_be_captured_after_any_other():
    packed, exact = weight("nvfp4", 512, 2048, "cuda")
    x = torch.randn(40, 2048, device="cuda").bfloat16()
    weight_only_gemm(x[:1], *packed)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = weight_only_gemm(x, *packed)
    x.normal_()
    graph.replay()
    assert_is_the_product(out, x, exact)


@pytest.mark.parametrize("options", [["precision=fp8"], [], ["workload.values=int4"]])
def test_the_workload(here, options):
    sizes = "sizes=[1x1024x2048,2x1024x2048,300x1024x2048]"
    rows = here("workload=weight_only_gemm", sizes, *options)
    may_skip = (rows["impl"] == "int4") & (not options)
    assert ((rows["status"] == "ok") | may_skip).all(), list(rows["reason"])


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_is_clean(tool):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9"]
    command += ["--kernel-name=kns=weight_only", "--report-api-errors=no", sys.executable, __file__]
    command.append(tool)
    env = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:6000] + done.stderr


if __name__ == "__main__":
    if sys.argv[1] == "racecheck":
        header = plan.Plan.header
        plan.Plan.header = lambda chosen: header(chosen) + "#define ARRIVING_LANES 32\n"
    for precision in PRECISIONS:
        packed = [each.cuda() for each in weight(precision, 144, 14368)[0]]
        for m in (1, 13, 70):
            weight_only_gemm(torch.randn(m, 14368).bfloat16().cuda(), *packed).cpu()
