"""Scaled dot-product attention: softmax(q @ kᵀ / √width) @ v."""

from .workload import Attention

__all__ = ["Attention"]
