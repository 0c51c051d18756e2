"""A quantized diffusion pipeline, from prompt to image."""

from workloads.diffusion.workload import Diffusion

__all__ = ["Diffusion"]
