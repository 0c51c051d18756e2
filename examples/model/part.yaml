# Tune the replacement alone, on the tensors that the 8B model feeds its norms.
workload:
  name: model
  part: LlamaRMSNorm
  impls: {triton: rms_norm.py:forward}
  params: {triton: {warps: [2, 4, 8, 16]}}
timer: auto # The GPU's time, which is what a CUDA graph leaves of a call
