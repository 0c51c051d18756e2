# @package _global_
# 32-bit floats, with TF32 off
precision: fp32
