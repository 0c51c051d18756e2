"""A whole model, or one part of it, in each of the ways in which people run it."""

from .workload import Model

__all__ = ["Model"]
