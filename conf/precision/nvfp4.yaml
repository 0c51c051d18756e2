# @package _global_
# 4-bit floats in blocks of 16 with e4m3 scales
precision: nvfp4
