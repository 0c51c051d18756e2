# @package _global_
# A copy within the device's memory, in GB/s read plus written
defaults:
  - override /sizes: gibibyte

workload:
  name: memory_copy
  _target_: workloads.memory_copy.MemoryCopy
  axes: [bytes]
