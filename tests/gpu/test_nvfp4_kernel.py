import pytest
import torch

from runner.kernels import nvfp4_pack
from runner.kernels.nvfp4 import reference
from tests.kernels.nvfp4_inputs import (
    INF,
    NAN,
    assert_same_bytes,
    extreme_inputs,
    finite_inputs,
    gaussian,
)
from workloads.nvfp4_pack.check import judge
from workloads.nvfp4_pack.packers import THREADS

kernel = pytest.importorskip("runner.kernels.nvfp4.kernel")

each_dtype = pytest.mark.parametrize("dtype", kernel.DTYPES, ids=str)
each_convention = pytest.mark.parametrize("convention", reference.CONVENTIONS)


def poisoned_pack(x, scale, convention, **options):
    """Pack into memory that was just filled with 0xFF, so that unwritten bytes show."""
    for part in kernel.pack(x, scale, convention, **options):
        part.view(torch.uint8).fill_(0xFF)
    del part
    return kernel.pack(x, scale, convention, **options)


@each_dtype
@each_convention
def test_kernel_and_reference_on_the_gpu_equal_the_reference_on_the_cpu(dtype, convention):
    for name, (x, scale) in (finite_inputs(dtype) | extreme_inputs(dtype)).items():
        right = reference.pack(x, scale, convention)
        x, scale = x.cuda(), scale.cuda()
        assert_same_bytes(poisoned_pack(x, scale, convention), right, name)
        assert_same_bytes(reference.pack(x, scale, convention), right, f"reference, {name}")


@each_dtype
@each_convention
def test_random_bit_patterns(dtype, convention):
    torch.manual_seed(0)
    noise = torch.randint(256, (512, 1024 * dtype.itemsize), dtype=torch.uint8, device="cuda")
    x = noise.view(dtype)
    # Sorted, a block's elements are of one size, and so use all the codes.
    x = torch.cat([x, x.flatten().sort().values.view_as(x) * torch.rand_like(x)])
    for scale in torch.logspace(-44, 38, 60, dtype=torch.float64).float().cuda():
        right = reference.pack(x, scale, convention)
        assert_same_bytes(kernel.pack(x, scale, convention), right, f"scale {scale}")


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("rows", [1000, 8201], ids=["one block a thread", "two"])
@each_convention
def test_every_launch_width(threads, rows, convention):
    x = gaussian(rows, 2056).bfloat16().cuda()
    scale = reference.tensor_scale(x)
    ours = poisoned_pack(x, scale, convention, threads=threads)
    assert_same_bytes(ours, reference.pack(x, scale, convention))


def test_strided_and_unaligned_inputs():
    base = gaussian(64, 128).bfloat16().cuda()
    for x in (base.T, base[:, :64], base.flatten()[1:4097].view(64, 64)):
        scale = kernel.tensor_scale(x)
        assert scale == reference.tensor_scale(x)
        assert_same_bytes(kernel.pack(x, scale), reference.pack(x, scale))


@each_dtype
def test_tensor_scale(dtype):
    limits = torch.finfo(dtype)
    for last in (0.0, -7.3, limits.tiny / 4, limits.max, -INF, NAN):
        for x in (torch.zeros(1, 3), gaussian(301, 1001)):
            x = x.to(dtype)
            x[-1, -1] = last
            ours, right = kernel.tensor_scale(x.cuda()).cpu(), reference.tensor_scale(x)
            torch.testing.assert_close(ours, right, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "convention", "rows"),
    [
        (torch.bfloat16, "comfy", 2**19 + 77),
        (torch.float16, "torchao", 2**19 + 77),
        (torch.float32, "comfy", 2**18 + 77),
    ],
    ids=str,
)
def test_past_two_billion_elements(dtype, convention, rows):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 14 * 2**30:
        pytest.skip("needs 14 GiB of free GPU memory")
    x = torch.randn(rows, 8192, dtype=dtype, device="cuda")
    x[-1, -1] = -21
    scale = kernel.tensor_scale(x)
    assert scale == reference.tensor_scale(x[-1])
    metrics = judge(kernel.pack(x, scale, convention), x, scale, convention).metrics
    assert (metrics["code_diffs"], metrics["scale_diffs"]) == (0, 0)


@each_convention
@pytest.mark.parametrize("given", [None, 0.01])
def test_the_function_returns_the_references_bytes_and_the_scale(convention, given):
    x = gaussian(131, 270).bfloat16().cuda()
    right = reference.tensor_scale(x) if given is None else torch.tensor(given, device="cuda")
    codes, scales, scale = nvfp4_pack(x, None if given is None else right, convention=convention)
    assert scale == right
    assert_same_bytes((codes, scales), reference.pack(x, right, convention))


@pytest.mark.parametrize("in_graph", [False, True], ids=["stream", "graph"])
def test_the_function_follows_the_current_stream_and_replays_in_a_graph(in_graph):
    values = gaussian(131, 270).bfloat16().cuda()
    x = torch.full_like(values, 100)
    nvfp4_pack(x)
    torch.cuda.synchronize()
    if in_graph:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            codes, scales, scale = nvfp4_pack(x)
        graph.replay()
        x.copy_(values)
        graph.replay()
    else:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            codes, scales, scale = nvfp4_pack(x.copy_(values))
    torch.cuda.synchronize()
    assert scale == reference.tensor_scale(values)
    assert_same_bytes((codes, scales), reference.pack(values, scale))
