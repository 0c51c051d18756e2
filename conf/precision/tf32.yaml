# @package _global_
# 32-bit floats, multiplied as TF32 on tensor cores
precision: tf32
