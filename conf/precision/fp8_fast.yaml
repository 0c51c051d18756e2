# @package _global_
# e4m3, summed in the tensor cores alone (fast accumulation)
precision: fp8_fast
