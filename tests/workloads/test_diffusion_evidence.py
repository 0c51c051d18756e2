"""The kernels that a diffusion row must show."""

import re

import pytest
import torch

from workloads.diffusion import evidence, structure


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("nvjet_sm90_qqtst_128x128_128x6_2x1_v_bz_coopA_algo2_TNN", "FP8_GEMM"),
        ("fp8_gemm_hopper", "FP8_GEMM"),
        ("sm89_xmma_gemm_e4m3bf16_e4m3f32_f32_tn_n_tilesize128x64x64", "FP8_GEMM"),
        ("cutlass3x_sm100_bstensorop_s256x256x64gemm_block_scaled_ue4m3xf4_ue4m3xf4", "FP4_GEMM"),
        ("cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7", "FUSED_ATTENTION"),
        (
            "cutlass3x_sm100_tensorop_s64x256x32gemm_f8_f8_f32_bf16_bf16_64x256x128_1x1x1",
            "FP8_GEMM",
        ),
        ("nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT", None),
        ("void at::native::elementwise_kernel<c10::Float8_e4m3fn>", None),
        ("triton_poi_fused__scaled_dot_product_flash_attention__scaled_mm_3", None),
        ("fmha_cutlassF_f32_aligned_64x64_rf_sm80", None),
    ],
)
def test_a_kernel_counts_only_as_what_it_is(kernel, kind):
    kinds = ("FP8_GEMM", "FP4_GEMM", "FUSED_ATTENTION")
    found = [name for name in kinds if re.search(getattr(evidence, name), kernel)]
    assert found == ([kind] if kind else [])


def test_native_nvfp4_must_show_fp4_kernels():
    audit = structure.Audit(
        blocks=2, fp8=3, nvfp4=11, bf16=0, emulated_fp8=0, emulated_nvfp4=0, rank=8, weight_bytes=1
    )
    assert evidence.expected(audit, torch.device("cuda"), (2,), None) == {
        evidence.FP8_GEMM: 6,
        evidence.FP4_GEMM: 22,
        evidence.FUSED_ATTENTION: ">=4",
    }


@pytest.mark.parametrize(("compiler", "roundings"), [(None, 11), ("inductor", None)])
def test_emulated_nvfp4_must_show_each_rounding_that_is_not_fused(compiler, roundings, monkeypatch):
    monkeypatch.setattr(evidence.fp4, "uses_triton", lambda device: True)
    audit = structure.Audit(
        blocks=2, fp8=3, nvfp4=11, bf16=0, emulated_fp8=0, emulated_nvfp4=11, rank=8, weight_bytes=1
    )
    launches = evidence.expected(audit, torch.device("cuda"), (1,), compiler)
    assert (launches[evidence.FP4_EXPAND], launches.get(evidence.FP4_ROUND)) == (11, roundings)
