"""The diffusion workload at full width and a few blocks deep."""

import re

import pytest
import torch
from torch import nn

from runner import Sizes
from runner.kernels.linears import Fp8Linear, Fp8RowLinear, has_fp8
from runner.measurement.checking.kernels import unmet
from runner.measurement.device.evidence import gather
from tests.workloads import diffusion_kernels
from workloads.common.cards import is_hopper
from workloads.diffusion import Diffusion, evidence, fp4

pytest.importorskip("diffusers")

DEVICE = torch.device("cuda", 0)
LAYER = "transformer_blocks.1.attn.to_k"
SMALL = ["workload=diffusion", "workload.blocks=2", "workload.steps=3", "workload.images=1"]


@pytest.fixture(autouse=True)
def needs_fp8():
    if not has_fp8(DEVICE):
        pytest.skip("needs FP8 tensor cores")


@pytest.fixture
def bound():
    """Loads a row, and returns it with its case and its call."""
    rows = []

    def bind(name, **keys):
        workload = Diffusion(**{"blocks": 2, "steps": 3, "calibration_steps": 2} | keys)
        workload.device, workload.precision, workload.seed = DEVICE, name.partition("_")[0], 0
        (problem,) = workload.problems(Sizes([(256, 256)]))
        rows.append(workload.implementations()[name])
        rows[-1].load()
        case = workload.case(problem)
        return rows[-1], case, rows[-1].bind(problem, case)

    yield bind
    for row in rows:
        row.close()


def kernels(call):
    return gather(call.evidence, DEVICE, trace=False).kernels


def launches(pattern, found):
    return sum(count for name, count in found.items() if re.search(pattern, name))


def test_a_layer_forced_back_to_bf16_fails_the_evidence(bound):
    row, case, call = bound("fp8_eager")
    assert not call.emulated
    assert not case.check(call.run()).wrong
    assert unmet(call.expect, kernels(call)) == ""

    original = row.painter.with_fresh_transformer().transformer.get_submodule(LAYER)
    row.painter.transformer.set_submodule(LAYER, original)
    assert "launched 13 times, not 14" in unmet(call.expect, kernels(call))


def test_unfused_attention_fails_the_evidence(bound):
    _, _, call = bound("bf16_eager")
    assert unmet(call.expect, kernels(call)) == ""
    backend = nn.attention.SDPBackend
    for fused in (backend.FLASH_ATTENTION, backend.EFFICIENT_ATTENTION):
        with nn.attention.sdpa_kernel([fused, backend.MATH]):
            assert unmet(call.expect, kernels(call)) == ""
    with nn.attention.sdpa_kernel(backend.MATH):
        assert "launched 0 times, not >=2" in unmet(call.expect, kernels(call))


def test_nvfp4_is_native_only_with_fp4_kernels(bound, tmp_path):
    path = str(tmp_path / "nvfp4.safetensors")
    _, case, call = bound("nvfp4_eager", safety=[LAYER], save=path)
    picture = call.run()
    assert not case.check(picture).wrong
    found = kernels(call)
    assert unmet(call.expect, found) == ""
    assert launches(evidence.FP8_GEMM, found) == 1
    assert call.emulated == (not fp4.has_fp4(DEVICE))
    assert launches(evidence.FP4_GEMM, found) == (0 if call.emulated else 13)

    _, _, loaded = bound("nvfp4_eager", checkpoint=path)
    assert torch.equal(loaded.run().latents, picture.latents)


@pytest.mark.parametrize(("shape", "rank"), [((1, 16), 0), ((37, 96), 8), ((1000, 4096), 128)])
def test_the_expand_kernels_are_exact(shape, rank):
    diffusion_kernels.check_expand_kernels(shape, rank, DEVICE)


@pytest.mark.parametrize("rows", [1, 77])
@pytest.mark.parametrize("kind", [Fp8Linear, Fp8RowLinear])
@pytest.mark.parametrize("ours", [False, True])
@torch.no_grad()
def test_native_fp8_equals_its_emulation(rows, kind, ours):
    torch.manual_seed(0)
    original = nn.Linear(512, 96, device=DEVICE, dtype=torch.bfloat16)
    x = torch.randn(1, 512, rows, device=DEVICE, dtype=torch.bfloat16).mT
    layer = kind.fit(original.weight, original.bias, x.abs().amax())
    layer.uses_ours = ours
    native = layer(x).float()
    layer.native = False
    assert (native - layer(x)).norm() < 5e-3 * native.norm()


@pytest.mark.parametrize(("gemm", "used"), [("auto", "ours"), ("cublas", "cublas")])
def test_the_gemm_that_is_asked_for_runs(bound, gemm, used):
    if not is_hopper(DEVICE):
        pytest.skip("other cards always use cuBLAS")
    row, case, call = bound("fp8_eager", gemm=gemm)
    assert not case.check(call.run()).wrong
    assert row.audit.fp8_gemm == used
    assert any("fp8_gemm_hopper" in name for name in kernels(call)) == (used == "ours")


@pytest.mark.parametrize("precision", ["fp8", "nvfp4"])
def test_an_accelerated_row_passes_and_caches_only_the_prefix(bound, precision):
    row, case, call = bound(f"{precision}_accelerated", emulate_casts=precision == "fp8")
    caches = []
    row.painter.transformer.register_forward_pre_hook(
        lambda module, arguments, named: caches.append(named["kv_cache"]), with_kwargs=True
    )
    assert not case.check(call.run()).wrong
    found = kernels(call)
    assert unmet(call.expect, found) == ""
    assert launches("^qwen_", found) == (0 if precision == "fp8" or fp4.has_fp4(DEVICE) else 10)
    for part in caches[0].get_layer(0).get():
        assert part.untyped_storage().nbytes() == part.nbytes


@pytest.mark.parametrize(("rank", "bias"), [(0, False), (3, True), (8, False)])
def test_linears_that_share_an_input_round_it_as_they_would_alone(rank, bias):
    diffusion_kernels.check_shared_input(rank, bias, DEVICE)


@pytest.mark.parametrize(("precision", "scaling"), diffusion_kernels.FUSED_KINDS)
def test_the_fused_blocks_equal_the_models_own(precision, scaling):
    diffusion_kernels.check_fused_blocks(precision, scaling, DEVICE)


def test_the_row_with_8_bit_attention_runs_our_kernels_alone(bound):
    if not is_hopper(DEVICE):
        pytest.skip("needs a Hopper GPU")
    _, case, call = bound("fp8_attention8", scaling="row")
    assert not case.check(call.run()).wrong
    found = kernels(call)
    assert unmet(call.expect, found) == ""
    patterns = (
        evidence.ATTENTION8,
        evidence.FUSED_ATTENTION,
        "fp8_gemm_hopper",
        "^qwen_",
        "^triton_",
    )
    assert [launches(pattern, found) for pattern in patterns] == [2, 0, 14, 10, 0]


def test_running_out_of_memory_keeps_the_smaller_size(cli):
    share = 5e9 / torch.cuda.get_device_properties(DEVICE).total_memory
    done = cli(
        *SMALL,
        "sizes=[256,2048]",
        "workload.only=[bf16_eager,fp8_eager]",
        env={"PYTORCH_ALLOC_CONF": f"per_process_memory_fraction:{share:.3f}"},
    )
    statuses = done.rows.groupby("size").status.agg(list).to_dict()
    assert statuses == {"256x256": ["ok", "ok"], "2048x2048": ["oom", "oom"]}
