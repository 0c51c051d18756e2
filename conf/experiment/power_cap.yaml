# @package _global_
# What the power cap costs a large GEMM: a burst against two seconds of load
defaults:
  - override /workload: gemm

cache: warm
sweep:
  iterations: [adaptive, sustained]
  precision: [bf16, fp8]
