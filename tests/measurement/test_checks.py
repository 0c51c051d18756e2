import pytest
import torch

from runner import Case
from runner.measurement.accuracy import compare
from runner.measurement.checks import Checker
from runner.measurement.evidence import unmet
from runner.measurement.subject import Subject
from runner.measurement.switches import Switches

CPU = torch.device("cpu")


@pytest.fixture
def reference():
    return torch.randn(2048, 2048, generator=torch.Generator().manual_seed(0))


def test_rounding_passes_and_is_reported(reference):
    found = compare(reference.bfloat16(), reference, 4e-3, torch.bfloat16)
    assert (found.wrong, found.error) == ("", pytest.approx(1.66e-3, rel=0.02))


def test_one_small_wrong_tile_fails_though_the_overall_error_passes(reference):
    output = reference.clone()
    output[-4:, -4:] = 0
    found = compare(output, reference, 1e-2, None)
    assert found.error < 1e-2
    assert "Part of the output" in found.wrong


def test_rows_of_very_different_size_pass(reference):
    reference[0] *= 1000
    noise = torch.randn_like(reference) * reference.std(1, keepdim=True) * 2e-3
    assert not compare(reference + noise, reference, 1e-2, None).wrong


def test_only_the_references_own_infinities_are_allowed():
    reference = torch.tensor([1.0, -torch.inf, torch.nan])
    assert not compare(reference.half(), reference, 0, None).wrong
    assert "1 values" in compare(reference.abs(), reference, 1, None).wrong
    assert compare(torch.ones(3), reference, 1, None).wrong


def test_a_reference_of_zeros():
    assert compare(torch.ones(4), torch.zeros(4), 1e-2, None).wrong
    assert not compare(torch.zeros(4).half(), torch.zeros(4), 0, None).wrong


def check(function, *inputs, reference=torch.neg):
    checker = Checker(Case(inputs=inputs, reference=reference))
    checker.compute_reference()
    return checker.thoroughly(Subject(lambda: function(*inputs), CPU)).wrong


def test_a_right_answer_left_in_memory_does_not_count():
    x = torch.randn(64)
    recycled = -x

    def skips_the_last(x):
        recycled[:-1] = -x[:-1]
        return recycled

    assert "never written" in check(skips_the_last, x)


@pytest.mark.parametrize("change", [torch.Tensor.neg_, torch.Tensor.t_, lambda x: x.resize_(2)])
def test_changed_inputs_are_caught_and_put_back(change):
    x = torch.randn(4, 4)
    before = x.clone()
    assert "changed its inputs" in check(change, x)
    assert torch.equal(x, before)


def test_an_output_that_is_a_view_of_the_input_is_not_poisoned():
    assert not check(torch.t, torch.randn(4, 4), reference=lambda x: x.t().clone())


def test_expectations():
    kernels = {"gemm_a": 2, "gemm_b": 1, "softmax": 1}
    assert unmet({"gemm": 3, "soft": ">=1", "^copy": 0}, kernels) == ""
    assert unmet({"gemm": 2}, kernels) == "'gemm' launched 3 times, not 2."
    assert unmet({"soft": ">=2"}, kernels) == "'soft' launched 1 times, not >=2."
    assert "recorded none" in unmet({"gemm": 0}, None)


@pytest.mark.parametrize(("name", "value"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_switches_are_restored_through_either_of_torchs_interfaces(name, value):
    matmul = torch.backends.cuda.matmul
    with Switches():
        setattr(matmul, name, value)
        matmul.allow_fp16_accumulation = True
        torch.set_grad_enabled(False)
    assert not matmul.allow_tf32
    assert not matmul.allow_fp16_accumulation
    assert torch.is_grad_enabled()
