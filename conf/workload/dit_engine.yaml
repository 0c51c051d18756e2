# @package _global_
# TensorRT engines of a diffusion transformer across sequence lengths
defaults:
  - override /precision: bf16
  - override /sizes: lengths

# A step's latency includes launching its hundreds of kernels.
timer: wall
cache: warm
timeout: 3600

workload:
  name: dit_engine
  _target_: workloads.dit_engine.DitEngine
  axes: [L]
  precisions: [bf16, fp16, tf32, fp32]
  pivot: true
  paths: [engines, inputs, plugins]
  columns: [engine_bytes, profile_min, profile_max, load_s, device_memory_bytes, difference]
  engines: {}  # Engine or .onnx files by label; with none, the built-in model
  inputs:  # Each input's shape and fill, by name; preset for an audio DiT
    x: {fill: normal}
    t: {fill: "0.5"}
    t5_hidden: {fill: normal}
    t5_mask: {fill: ones}
    seconds_total: {fill: L * 4096 / 44100}
    local_add_cond: {fill: zeros, shape: [1, 257, L]}
  profiles: [[1, 1024, 4096]]  # The [min, opt, max] lengths that ONNX files are built for
  plugins: []  # Libraries, .py files or modules that register plugins
  runtime: auto  # tensorrt, tensorrt_rtx or tensorrt_lean; auto finds one
  model: auto  # Built in: tiny, small or large; auto is large on a GPU
  tolerance: 0.15  # How far one of your engines' outputs may be from the first engine's
