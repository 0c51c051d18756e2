"""What can be known about `attention` without a GPU. tests/gpu checks what it computes."""

import re

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from runner.kernels import attention
from runner.kernels.attention8.kernel import build
from runner.kernels.attention8.plan import WIDTHS, Plan, pays
from tests.kernels.machine_code import dump


def bf16(*shape):
    return torch.zeros(shape, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": torch.zeros(1, 4, 9, 64)}, TypeError, "q .* torch.bfloat16, not torch.float32"),
        ({"scale": "x"}, TypeError, "scale must be a Python number, not str"),
        ({"v": None}, TypeError, "v .* not NoneType"),
        ({"q": bf16(4, 9, 64)}, ValueError, r"q must be \[batch, .* not \[4, 9, 64\]"),
        ({"k": bf16(1, 2, 0, 64)}, ValueError, "k .* not empty"),
        ({"v": bf16(1, 2, 8, 64)}, ValueError, "k and v must have one shape"),
        ({"q": bf16(1, 3, 9, 64)}, ValueError, "a multiple of its heads"),
        ({"q": bf16(2, 4, 9, 64)}, ValueError, "the batch and width of k"),
        (dict.fromkeys("qkv", bf16(1, 1, 9, 96)), ValueError, "64 or 128, not 96: pad"),
        ({"k": bf16(1, 2, 7, 64).requires_grad_()}, ValueError, "requires a gradient"),
        ({}, ValueError, "one CUDA device: q is on cpu"),
    ],
)
def test_a_bad_argument_is_named(change, error, message):
    good = {"q": bf16(1, 4, 9, 64), "k": bf16(1, 2, 7, 64), "v": bf16(1, 2, 7, 64)}
    with pytest.raises(error, match=message):
        attention(**good | change)


def test_the_operator_lays_out_its_output_as_the_queries():
    with FakeTensorMode():
        by_head = torch.empty(2, 4, 9, 64, dtype=torch.bfloat16, device="cuda")
        by_token = torch.empty_strided(
            by_head.shape, (6912, 64, 768, 1), dtype=torch.bfloat16, device="cuda"
        )
        assert attention(by_head, by_token, by_token).stride() == (2304, 576, 64, 1)
        assert attention(by_token, by_head, by_head).stride() == (2304, 64, 256, 1)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("causal", [False, True])
def test_the_softmax_overlaps_the_tensor_cores(width, causal, tmp_path):
    pytest.importorskip("cuda.bindings")
    plan = Plan(width, causal)
    assert plan.shared_bytes <= 227 * 1024
    assert dump(build(plan, "quantize.cu"), tmp_path).count("STACK:0 ") == 2
    code = dump(build(plan, "attend.cu"), tmp_path, "-sass")
    # With fewer, the consumers would wait forever for registers that the block was never given.
    assert "REG:168 " in code
    # From the wait for the scores to the wait for the products, with and without a mask.
    overlapped = re.findall(r"DEPBAR.LE gsb0, 0x1(.*?)DEPBAR.LE gsb0, 0x0", code, re.DOTALL)
    assert [part.count("F2FP.RELU") for part in overlapped] == [32, 32]
    assert not any(re.search("LDL|STL", part) for part in overlapped)


@pytest.mark.parametrize(
    ("batch", "kv_heads", "queries", "keys", "causal", "expected"),
    [
        (1, 32, 1024, 1024, False, False),
        (1, 32, 2048, 2048, False, True),
        (8, 8, 1024, 1024, False, True),
        (16, 8, 512, 512, True, False),
        (1, 8, 1024, 1024, True, True),
        (1, 8, 2048, 2048, True, True),
        (4, 8, 4096, 4096, True, True),
        (16, 8, 1, 32768, False, False),
    ],
)
def test_it_quantizes_where_that_was_quicker(batch, kv_heads, queries, keys, causal, expected):
    assert pays((batch, 32, queries, 128), (batch, kv_heads, keys, 128), causal) == expected


def test_a_second_wave_that_is_nearly_empty_does_not_pay():
    assert not pays((1, 28, 1100, 128), (1, 4, 1100, 128), True)
