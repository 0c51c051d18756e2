"""The timers. Each module here whose name has no underscore is a value of the `timer` key."""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules

import torch

from runner.measurement.timing.timers._base import Timer, TimerUnavailable
from runner.workload import BadInput

__all__ = ["Timer", "TimerUnavailable", "check_timer", "timer_class"]

# All are loaded before any user's code, so that the seal covers their clocks.
_MODULES = {name: import_module(f"{__name__}.{name}") for _, name, _ in iter_modules(__path__)}


def timer_class(name: str) -> type[Timer]:
    return getattr(_MODULES[name], f"{name.title().replace('_', '')}Timer")


def check_timer(name: str, device: torch.device) -> None:
    if device.type == "cpu" and name != "auto" and timer_class(name).needs_gpu:
        raise BadInput(f"timer={name} needs a GPU. On a CPU use timer=auto or timer=wall.")
