# @package _global_
# Warm up until steady, then sample until the median is known well
iterations:
  policy: adaptive
  seconds: 1.0 # Time budget per implementation
  tolerance: 0.005 # Stop when the median's 95% interval is within this share of it
