"""FP8 matmul: x8[M,K] @ w8[N,K]ᵀ to bf16, with a scale per tensor, row or block."""

from .workload import Fp8Gemm

__all__ = ["Fp8Gemm"]
