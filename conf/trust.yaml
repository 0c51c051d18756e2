# The keys of built-in workloads that a file from someone else may set only with --trust
workloads.diffusion.Diffusion:
  save: overwrite a file
workloads.kernelbench.KernelBench:
  problem: run code
workloads.definition.Definitions:
  path: run code
workloads.model.Model:
  model: {power: run code, if: '\.py:'}
  swap: run code
  remote_code: run the model's own code
