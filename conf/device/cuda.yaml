# @package _global_
# The first GPU; cuda:N chooses another
device: cuda
