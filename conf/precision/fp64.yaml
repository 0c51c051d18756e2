# @package _global_
# 64-bit floats
precision: fp64
