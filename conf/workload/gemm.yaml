# @package _global_
# torch's matmul in any precision from fp64 to int8
defaults:
  - override /precision: bf16
  - override /sizes: square

workload:
  name: gemm
  _target_: workloads.gemm.Gemm
  axes: [M, N, K]
  precisions: [fp64, fp32, tf32, fp16, fp16_acc16, bf16, fp8, fp8_fast, int8]
  layout: matmul # matmul is a[M,K] @ b[K,N]; linear is x[M,K] @ w[N,K]ᵀ, as nn.Linear has it
