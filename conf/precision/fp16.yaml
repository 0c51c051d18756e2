# @package _global_
# 16-bit floats, accumulated in fp32
precision: fp16
