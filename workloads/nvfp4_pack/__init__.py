"""NVFP4 activation packing."""
