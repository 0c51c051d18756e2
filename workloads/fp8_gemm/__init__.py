"""FP8 matmul: x8[M,K] @ w8[N,K]ᵀ × scale to bf16."""

from workloads.fp8_gemm.workload import Fp8Gemm

__all__ = ["Fp8Gemm"]
