# @package _global_
# Packing activations to NVFP4, without the GEMM
defaults:
  - override /precision: bf16
  - override /sizes: activations

workload:
  name: nvfp4_pack
  _target_: workloads.nvfp4_pack.Nvfp4Pack
  axes: [rows, columns]
  precisions: [bf16, fp16, fp32]
  columns: [copy_pct, code_diffs, scale_diffs, round_trip_error]
  paths: [activations]
  convention: comfy # Whose bytes to produce: comfy or torchao
  include_scale: false # Also time finding the tensor scale
  distribution: gaussian # Or outliers: 1% of the columns are 50 times larger
  activations: null # A .safetensors or .npy file to pack in place of `sizes`, a case per tensor
  tensors: null # Which of the file's tensors; all by default
