# @package _global_
# A quantized diffusion pipeline, from prompt to image, with proof of which kernels ran
defaults:
  - override /precision: fp8
  - override /sizes: images

timer: wall
cache: warm
timeout: 1800

workload:
  name: diffusion
  _target_: workloads.diffusion.Diffusion
  axes: [width, height]
  precisions: [bf16, fp8, nvfp4]
  columns: [steps, step_s, psnr_db, weight_bytes, weights, compiler]
  paths: [model, save, checkpoint]

  model: null # a hub name or folder; null is Qwen-Image 2.1 with random weights
  blocks: null # the built-in model's depth; null is 32 on a GPU and 2 on a CPU
  prompt: A lighthouse on a basalt cliff at dusk, with a sign that reads OPEN LATE # what to draw
  steps: 40 # denoising steps
  guidance: 1.0 # guidance scale; 1 is none
  kv_cache: true # reuse the prompt's keys and values, where the pipeline can
  images: null # timed images, or a list by size; null is 5, and 3 above 1024x1024
  baseline_images: null # the same for bf16_eager; null is 2, and 1 above 1024x1024
  compiler: null # inductor, or aot_eager, which only traces; null is inductor, and aot_eager on a CPU
  emulate_casts: false # make compiled code round to bf16 wherever eager code does

  calibration_prompts: # the images that calibration denoises, at the smallest size
    - A studio portrait of an old fisherman in soft window light
    - An isometric drawing of a night market, with neon signs in the rain
  calibration_steps: 4 # steps for each of them
  scaling: tensor # FP8 layers have one scale per tensor, or one per row
  gemm: auto # FP8 layers use ours on Hopper and cuBLAS elsewhere; cublas uses that on Hopper too
  rank: 128 # nvfp4: rank of the bf16 correction
  safety: [] # nvfp4: globs of layers that stay in FP8
  safety_worst: null # nvfp4: so do this many with the worst error; null is 1 in 32, or 0 with globs
  save: null # write the quantized transformer to this .safetensors file
  checkpoint: null # load such a file in place of calibrating

  max_latent_error: null # against bf16; null is 0.5, and less for random weights
  min_psnr: 15.0 # in dB, against bf16
  profile_step: null # index of the step whose kernels are checked; null is 10, or the last
