workload:
  _target_: attention.py:Attention
  axes: [tokens]
  heads: 16
  width: 64
precision: bf16
sizes:
  shapes: [512, 1024, 2048, 4096]
  cpu_shapes: [64, 128]
