import pytest
import torch
from torch.nn.functional import pad

from runner.kernels import driver, quantize_fp8

GPU = torch.device("cuda")
#: The arguments, and the rows and columns that share a scale.
KINDS = {
    "tensor": (("tensor", False), (2**31, 2**31)),
    "row": (("row", True), (1, 2**31)),
    "block": (("block", False), (1, 128)),
    "weight": (("block", True), (128, 128)),
}


@pytest.fixture(autouse=True)
def needs_fp8():
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8")


def rounded(x, scales):
    return (x.float() * (1 / scales)).clamp(-448, 448).to(torch.float8_e4m3fn)


def assert_as_defined(x, kind):
    (scaling, weight), part = KINDS[kind]
    (m, k), (rows, columns) = x.shape, map(min, x.shape, part)
    parts = pad(x.abs().double(), (0, -k % columns, 0, -m % rows)).unflatten(1, (-1, columns))
    expected = (parts.unflatten(0, (-1, rows)).amax((1, 3)) / 448).float().clamp(min=2.0**-100)
    codes, scales = quantize_fp8(x, scaling, weight=weight)
    assert torch.equal(scales, expected[0, 0] if kind == "tensor" else expected)
    each = expected.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:m, :k]
    assert torch.equal(codes.view(torch.uint8), rounded(x, each).view(torch.uint8))


def varied(m, k, dtype):
    x = torch.randn(m, k, device=GPU) * 10 ** (4 * torch.rand(m, 1, device=GPU) - 2)
    x[m // 2] = 0
    return x.to(dtype)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_codes_and_scales_follow_the_definition_bit_for_bit(kind, dtype):
    torch.manual_seed(0)
    for m, k in (1, 1), (131, 259), (300, 1168):
        assert_as_defined(varied(m, k, dtype), kind)


@pytest.mark.parametrize("kind", KINDS)
def test_the_longest_rows_and_more_values_than_fit_the_card_at_once(kind):
    assert_as_defined(varied(130, 2**18, torch.bfloat16), kind)


def test_a_given_scale_is_returned_and_clamps():
    x, scale = varied(77, 1168, torch.bfloat16), torch.tensor(0.01, device=GPU)
    for quantize in quantize_fp8, torch.compile(quantize_fp8, fullgraph=True):
        codes, same = quantize(x, scale=scale)
        assert torch.equal(same, scale)
        assert torch.equal(codes.float(), rounded(x, scale).float())
        assert codes.float().abs().max() == 448


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_is_one_kernel_and_a_new_m_compiles_nothing(kind, monkeypatch):
    (scaling, weight), _ = KINDS[kind]
    quantize_fp8(varied(3, 1168, torch.bfloat16), scaling, weight=weight)
    monkeypatch.delattr(driver, "compile_cubin")
    x = varied(999, 1168, torch.bfloat16)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(keep_graph=True)):
        quantize_fp8(x, scaling, weight=weight)
    assert driver.checked(driver.bindings().cuGraphGetNodes(graph.raw_cuda_graph())) == 1
    assert quantize_fp8(x[:0], scaling, weight=weight)[0].shape == (0, 1168)


def test_a_nan_stays_in_its_place():
    x = torch.ones(2, 256, device=GPU)
    x[1, 7] = torch.nan
    for scaling in "tensor", "row", "block":
        assert torch.equal(quantize_fp8(x, scaling)[0].float().isnan(), x.isnan())
