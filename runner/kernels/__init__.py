"""Our GPU kernels, as plain functions of tensors. The names exported here are the whole API."""

from runner.kernels.attention8.function import attention
from runner.kernels.fp8.gemm import fp8_gemm
from runner.kernels.fp8.quantize import quantize_fp8
from runner.kernels.models import quantize_model
from runner.kernels.nvfp4.pack import nvfp4_pack, nvfp4_unpack
from runner.kernels.weight_only.arrangement import nvfp4_arrange
from runner.kernels.weight_only.function import weight_only_gemm

__all__ = [
    "attention",
    "fp8_gemm",
    "nvfp4_arrange",
    "nvfp4_pack",
    "nvfp4_unpack",
    "quantize_fp8",
    "quantize_model",
    "weight_only_gemm",
]
