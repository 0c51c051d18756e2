"""NVFP4 activation packing."""

from .activations import capture_inputs
from .workload import Nvfp4Pack

__all__ = ["Nvfp4Pack", "capture_inputs"]
