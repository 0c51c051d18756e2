# @package _global_
# The first GPU, or the CPU where there is none
device: auto
