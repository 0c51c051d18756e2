defaults:
  - schema
  - _self_
  - device: auto
  - precision: fp32
  - sizes: square
  - iterations: adaptive
  # After the groups above, so that a workload can choose its own defaults for them.
  - workload: fp8_gemm
  - experiment: null
