# GEMMs that are large enough to reach a card's peak; small on a CPU
shapes: [8192, 16384]
cpu_shapes: [256]
params:
  fp64_at_most: 4096
  fp32_at_most: 8192
  tf32_at_most: 8192
