# @package _global_
# 8-bit integers, accumulated in int32
precision: int8
