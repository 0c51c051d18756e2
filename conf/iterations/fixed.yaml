# @package _global_
# A set number of warm-up calls and samples
iterations:
  policy: fixed
  count: 100 # Samples
  warmup: 10 # Untimed calls before them
