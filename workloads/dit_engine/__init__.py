"""TensorRT engines of a diffusion transformer, across sequence lengths."""

from workloads.dit_engine.workload import DitEngine

__all__ = ["DitEngine"]
