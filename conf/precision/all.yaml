# @package _global_
# Every precision, for the peak workload
precision: all
