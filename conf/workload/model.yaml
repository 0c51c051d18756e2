# @package _global_
# A whole model: eager, in a CUDA graph, compiled and quantized
defaults:
  - override /precision: bf16
  - override /sizes: prompts

# A user waits for the host too.
timer: wall
cache: warm
timeout: 3600

workload:
  name: model
  _target_: workloads.model.Model
  axes: [batch, length]
  precisions: [bf16, fp16, fp32, fp8, nvfp4]
  paths: [model, text, tuned]
  columns: [tokens_per_s, samples_per_s, runtime_speedup, predicted_speedup, kl, top1_pct, perplexity,
            bandwidth_pct, token_energy_j, peak_memory_bytes, compile_s, load_s, swapped_calls]
  model: auto # A Hugging Face name or folder, tiny, llama_8b, or file.py:function. auto is llama_8b on a GPU.
  weights: auto # trained or random. auto is trained where there are any.
  layers: null # Keep only this many blocks
  runtime: auto # How your rows and the quantized ones run: eager, graph or compiled. auto is compiled on a GPU.
  text: null # A file of text for the inputs and the perplexity. By default, Python's own manual.
  remote_code: false # Let a Hugging Face model run code of its own
  part: null # Benchmark only this part: a module class, or a pattern of module names
  swap: {} # +workload.swap.NAME.PART=file.py:forward adds a row with that replacement in the model
  tuned: {} # +workload.tuned.PART=RUN gives that part's replacement the best params of a run
