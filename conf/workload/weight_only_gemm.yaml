# @package _global_
# bf16 activations times FP8 or NVFP4 weights: our kernel against bf16 cuBLAS
defaults:
  - override /precision: nvfp4
  - override /sizes: decoding

workload:
  name: weight_only_gemm
  _target_: workloads.weight_only_gemm.WeightOnlyGemm
  axes: [M, N, K]
  precisions: [nvfp4, fp8]
  values: all # Or int4: only weights that torch's int4 kernel can hold too, so that it takes part
