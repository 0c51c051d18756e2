# @package _global_
# bfloat16, accumulated in fp32
precision: bf16
