# @package _global_
# One GEMM through each timer, with a cold and a warm cache (needs a GPU)
defaults:
  - override /workload: gemm

sweep:
  timer: [kernel, events, graph, wall]
  cache: [cold, warm]
