# @package _global_
# 16-bit floats, accumulated in fp16
precision: fp16_acc16
