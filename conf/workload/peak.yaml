# @package _global_
# The card's sustained rate in every precision, and its copy bandwidth
defaults:
  - override /precision: all
  - override /sizes: peak
  - override /iterations: sustained

workload:
  name: peak
  _target_: workloads.peak.Peak
  axes: [M, N, K]
  precisions: [all, fp64, fp32, tf32, fp16, fp16_acc16, bf16, fp8, fp8_fast, int8]
  columns: [peak_pct, clock_mhz, power_w, energy_j]
  copy_bytes: 1073741824 # Size of the copy
