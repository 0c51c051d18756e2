# @package _global_
# One small, checked GEMM in each precision: which of them work here
defaults:
  - override /workload: peak
  - override /iterations: quick

workload:
  copy_bytes: 1048576
sizes:
  shapes: [128]
  cpu_shapes: null
