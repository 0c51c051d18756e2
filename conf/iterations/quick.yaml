# @package _global_
# As adaptive, with a small budget and a loose target
iterations:
  policy: quick
  seconds: 0.05 # Time budget per implementation
  tolerance: 0.03 # Stop when the median's 95% interval is within this share of it
