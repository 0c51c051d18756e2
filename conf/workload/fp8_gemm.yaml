# @package _global_
# FP8 matmul to bf16: our kernel against cuBLAS
defaults:
  - override /precision: fp8
  - override /sizes: square

workload:
  name: fp8_gemm
  _target_: workloads.fp8_gemm.Fp8Gemm
  axes: [M, N, K]
  precisions: [fp8, fp8_fast]
  scaling: tensor # One scale per tensor, row or block
  kernel: auto # auto (CUDA C++ on Hopper, else Triton) or portable (always Triton)
