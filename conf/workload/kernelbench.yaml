# @package _global_
# A KernelBench problem, or a folder of them, against solutions
defaults:
  - override /precision: fp32
  - override /sizes: from_files

seed: 42

workload:
  name: kernelbench
  _target_: workloads.kernelbench.KernelBench
  precisions: [fp32, fp16, bf16]
  columns: [fast_p, max_abs_error, zeros_pass]
  paths: [problem]
  problem: null # A file with Model, get_inputs and get_init_inputs, or a folder of them
  tolerance: null # allclose's atol and rtol; by default 1e-4 in fp32, else 1e-2
  fixed_range: false # Whether the inputs never have larger values, or ones of the other sign
