# @package _global_
# e4m3, with partial sums promoted to fp32 (precise accumulation)
precision: fp8
