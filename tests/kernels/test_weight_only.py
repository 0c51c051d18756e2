"""weight_only_gemm without a GPU: its arguments, its plans, and the code that it compiles to."""

import os
import subprocess
import sys
from itertools import product

import pytest
import torch

from runner.kernels import nvfp4_arrange, nvfp4_pack, nvfp4_unpack, weight_only_gemm
from runner.kernels.linears import row_scales, to_fp8
from runner.kernels.weight_only import function, kernel, plan
from tests.kernels.machine_code import dump


def weight(precision, n, k, device="cpu"):
    """With blocks of so many sizes that some scales are subnormal. Also gives its exact values."""
    sizes = (3 * torch.randn(n, -(-k // 16), device=device)).exp().repeat_interleave(16, 1)
    values = torch.randn(n, k, device=device) * sizes[:, :k]
    if precision == "nvfp4":
        return nvfp4_arrange(*(packed := nvfp4_pack(values))), nvfp4_unpack(*packed)
    codes = to_fp8(values, scales := row_scales(values))
    return (codes, scales), codes.float() * scales


@pytest.mark.parametrize("precision", ["fp8", "nvfp4"])
def test_a_cpu_computes_the_product_with_the_exact_weight(precision):
    packed, exact = weight(precision, 48, 80)
    x, bias = torch.randn(5, 80).bfloat16(), torch.randn(48).bfloat16()
    expected = x.double() @ exact.double().T + bias
    traced = torch.compile(weight_only_gemm, fullgraph=True, backend="eager")
    for found in (weight_only_gemm(x, *packed, bias=bias), traced(x, *packed, bias=bias)):
        torch.testing.assert_close(found.double(), expected, rtol=2**-8, atol=1e-2)
    jitted = torch.jit.trace(lambda x: weight_only_gemm(x, *packed), x.flip(0))
    assert torch.equal(jitted(x), weight_only_gemm(x, *packed))
    assert weight_only_gemm(x[:0], *packed).shape == (0, 48)


def test_arranging_keeps_every_code_and_scale():
    codes, blocks, scale = nvfp4_pack(torch.randn(144, 208))
    codes.random_(), blocks.view(torch.uint8).random_()
    found = function.exact_weight(kernel.Weight(*nvfp4_arrange(codes, blocks, scale)), 208)
    expected = nvfp4_unpack(codes, blocks, scale)
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=0, equal_nan=True)
    with pytest.raises(ValueError, match="convention='comfy'"):
        nvfp4_arrange(*nvfp4_pack(torch.randn(16, 32), convention="torchao"))


def test_bad_arguments_name_the_fix():
    x, (codes, scales) = torch.randn(2, 32).bfloat16(), weight("nvfp4", 16, 32)[0]
    for arguments, message in [
        ((x.float(), codes, scales), "x must be a tensor of torch.bfloat16"),
        ((x.repeat(1, 8), codes, scales), "nvfp4_arrange's, for a weight with K=256"),
        ((x, *weight("fp8", 16, 48)[0]), "must share K"),
        ((x, weight("fp8", 16, 32)[0][0], torch.ones(3)), r"give one value, or \[16, 1\]"),
        ((x.clone().requires_grad_(), codes, scales), "no backward pass"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            weight_only_gemm(*arguments)


@pytest.mark.parametrize("is_fp4", [True, False])
@pytest.mark.parametrize("m", plan.TOKENS)
@pytest.mark.parametrize("n", [4096, 37888])
def test_each_plan_compiles_without_spills(tmp_path, is_fp4, m, n):
    pytest.importorskip("cuda.bindings")
    chosen = plan.choose(is_fp4, m, [n], 14336, sms=132)
    code = dump(kernel.compiled(chosen), tmp_path, "-sass")
    assert "STACK:0 " in code and "HGMMA" in code and "UTMALDG" in code


@pytest.mark.parametrize("is_fp4", [True, False])
@pytest.mark.parametrize("size", [(576, 576), (2048, 8192), (4096, 14336), (37888, 3584)])
def test_each_plan_for_one_row_compiles_without_spills(tmp_path, is_fp4, size):
    pytest.importorskip("cuda.bindings")
    chosen = plan.for_a_vector(is_fp4, size[:1], size[1], sms=132)
    code = dump(kernel.compiled(chosen), tmp_path, "-sass")
    assert "STACK:0 " in code and kernel.name_of(chosen) in code
    # A load after the first product would wait for memory a second time.
    assert code.rindex("LDG") < code.index("HMMA")


def test_every_plan_fits_and_each_block_of_a_cluster_has_work():
    sizes = (16, 576, 1024, 4096, 4608, 6144, 11008, 28672, 37888, 128256)
    for is_fp4, m, n, k in product((False, True), plan.TOKENS, sizes, sizes):
        chosen = plan.choose(is_fp4, m, [n], k, sms=132)
        assert chosen.stages >= 2 and chosen.shared_bytes <= 227 * 1024, chosen
        assert chosen.split == 1 or (chosen.split * 128 <= k and chosen.blocks(m, [n]) <= 132)


@pytest.mark.slow
def test_the_expansion_is_exact_in_tritons_interpreter():
    pytest.importorskip("triton")
    env = {**os.environ, "TRITON_INTERPRET": "1"}
    assert subprocess.run([sys.executable, __file__], env=env).returncode == 0


@pytest.mark.parametrize("precision", ["fp8", "nvfp4"])
def test_the_workload_checks_its_rows(here, precision):
    rows = here(
        "workload=weight_only_gemm", f"precision={precision}", "sizes=3x32x64", "cache=warm"
    )
    assert list(rows["status"][:2]) == ["ok", "ok"], list(rows["reason"])
    assert list(rows["emulated"][:2]) == [False, True]


if __name__ == "__main__":
    from runner.kernels.weight_only.expansion import expanded

    for precision, n, k in (("nvfp4", 144, 80), ("fp8", 3, 2100)):
        packed, exact = weight(precision, n, k)
        found = expanded(kernel.Weight(*packed), k, torch.float32)
        torch.testing.assert_close(found, exact, rtol=1e-6, atol=0)
