import pytest
import torch

from runner.measurement.checking import accuracy
from runner.measurement.checking.kernels import unmet
from runner.measurement.checking.rate import over_limit
from runner.measurement.inputs.guarded import Guarded
from runner.measurement.isolation import switches


def compare(output, reference, tolerance):
    return accuracy.compare(output, reference, accuracy.Limit(tolerance))


@pytest.fixture
def reference():
    return torch.randn(2048, 2048, generator=torch.Generator().manual_seed(0))


def test_rounding_passes_and_is_reported(reference):
    found = compare(reference.bfloat16(), reference, 4e-3)
    assert (found.wrong, found.error) == ("", pytest.approx(1.66e-3, rel=0.02))


def test_one_small_wrong_tile_fails_though_the_overall_error_passes(reference):
    output = reference.clone()
    output[-4:, -4:] = 0
    found = compare(output, reference, 1e-2)
    assert found.error < 1e-2
    assert "Part of the output" in found.wrong


def test_rows_of_very_different_size_pass(reference):
    reference[0] *= 1000
    noise = torch.randn_like(reference) * reference.std(1, keepdim=True) * 2e-3
    assert not compare(reference + noise, reference, 1e-2).wrong


def test_only_the_references_own_infinities_are_allowed():
    reference = torch.tensor([1.0, -torch.inf, torch.nan])
    assert not compare(reference.half(), reference, 0).wrong
    assert "1 values" in compare(reference.abs(), reference, 1).wrong
    assert compare(torch.ones(3), reference, 1).wrong


def test_a_reference_of_zeros():
    assert compare(torch.ones(4), torch.zeros(4), 1e-2).wrong
    assert not compare(torch.zeros(4).half(), torch.zeros(4), 0).wrong


def test_large_integers_are_told_from_their_neighbours():
    assert "must be exact" in compare(torch.tensor([2**60 + 1]), torch.tensor([2**60]), 0).wrong


@pytest.mark.parametrize("make", [Guarded, lambda given: Guarded(given).copy().copy()])
def test_a_copy_keeps_layouts_and_shared_storage(make):
    qkv = torch.randn(4, 3, 8)
    weight = torch.nn.Parameter(torch.randn(2, 3).t())
    given = {0: qkv[:, 0], 1: qkv[:, 2], "w": {"a": [weight, weight], "n": 3}}
    copy = make(given).inputs
    for key in (0, 1):
        assert torch.equal(copy[key], given[key])
        assert copy[key].stride() == given[key].stride()
        assert copy[key].storage_offset() == given[key].storage_offset()
    assert copy[1].data_ptr() - copy[0].data_ptr() == 64
    assert copy[0].data_ptr() != qkv.data_ptr()
    first, second = copy["w"]["a"]
    assert first is second
    assert (type(first), first.requires_grad, first.stride()) == (type(weight), True, (1, 3))


@pytest.mark.parametrize("change", [torch.Tensor.neg_, torch.Tensor.t_, lambda x: x.resize_(2)])
def test_changed_inputs_are_noticed(change):
    original = Guarded({0: torch.randn(4, 4)})
    copy = original.copy()
    assert not copy.damage(original)
    change(copy.inputs[0])
    assert "changed its inputs" in copy.damage(original)


def test_a_rate_over_the_limit_is_in_doubt():
    assert over_limit(5651e12, 2140e12, 0, 3.35e12).doubt.startswith("5,651 TFLOPS")
    assert over_limit(0, None, 9e12, 3.35e12).doubt.startswith("9,000 GB/s")
    assert not over_limit(2000e12, 2140e12, 3e12, 3.35e12).doubt


def test_expectations():
    kernels = {"gemm_a": 2, "gemm_b": 1, "softmax": 1}
    assert unmet({"gemm": 3, "soft": ">=1", "^copy": 0}, kernels) == ""
    assert unmet({"gemm": 2}, kernels) == "'gemm' launched 3 times, not 2."
    assert unmet({"soft": ">=2"}, kernels) == "'soft' launched 1 times, not >=2."
    assert "recorded none" in unmet({"gemm": 0}, None)


@pytest.mark.parametrize(("name", "value"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_switches_are_restored_through_either_of_torchs_interfaces(name, value):
    matmul = torch.backends.cuda.matmul
    with switches.restored():
        setattr(matmul, name, value)
        matmul.allow_fp16_accumulation = True
        torch.set_grad_enabled(False)
    assert not matmul.allow_tf32
    assert not matmul.allow_fp16_accumulation
    assert torch.is_grad_enabled()


def test_any_fp32_switch_is_restored():
    before = switches.read()
    for owner in (torch.backends, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul):
        with switches.restored():
            owner.fp32_precision = "tf32" if owner.fp32_precision != "tf32" else "ieee"
            assert switches.read() != before
        assert switches.read() == before
