# @package _global_
# Our FP8 GEMM against cuBLAS: both accumulation modes, on square, rectangular and LLM shapes
defaults:
  - override /workload: fp8_gemm

sweep:
  precision: [fp8, fp8_fast]
  sizes: [square, rect, llm]
