# Swap it into the model. Add +workload.tuned.LlamaRMSNorm=RUN for the best params of part.yaml.
workload:
  name: model
  swap: {triton: {LlamaRMSNorm: rms_norm.py:forward}}
  runtime: graph
  only: [eager, graph, triton]
