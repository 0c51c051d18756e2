"""Times one function in the caller's own process."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from runner.config.schema import CACHE_MODES, TIMERS
from runner.config.validate import check_device, choose
from runner.execute.lock import gpu_lock
from runner.measurement.device.identity import gpu_uuid, resolve_device
from runner.measurement.inputs.trees import tensors_in, total_bytes
from runner.measurement.timing.measurement import Measurement
from runner.measurement.timing.subject import Method
from runner.measurement.timing.timers import check_timer
from runner.measurement.timing.unchecked import measure_functions
from runner.policies import POLICIES
from runner.workload import BadInput


def measure_inline(
    function: Callable[..., Any],
    inputs: tuple[Any, ...],
    timer: str,
    cache: str,
    iterations: str,
    seconds: float | None,
    device_name: str | None,
    say: Callable[[str], None],
) -> Measurement:
    policy = POLICIES[choose("iterations", iterations, POLICIES)]()
    if seconds is not None:
        if not (hasattr(policy, "seconds") and 0.001 <= seconds <= 3600):
            raise BadInput(
                "seconds must be from 0.001 to 3600, and can't go with iterations=fixed."
            )
        policy = replace(policy, seconds=seconds)  # type: ignore[call-arg]
    method = Method(choose("timer", timer, TIMERS), choose("cache", cache, CACHE_MODES), policy)
    device = resolve_device(check_device(str(device_name))) if device_name else device_of(inputs)
    check_timer(method.timer, device)
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with current, gpu_lock(gpu_uuid(device), say):
        read_bytes = total_bytes(inputs) or total_bytes(_closed_over(function))
        return measure_functions([lambda: function(*inputs)], device, method, read_bytes)[0]


def _closed_over(function: Any) -> list[Any]:
    """What a function that takes no tensors is likely to read."""
    if isinstance(function, partial):
        return [function.args, function.keywords]
    if inspect.isfunction(function):
        names = inspect.getclosurevars(function)
        return [
            v for v in (*names.nonlocals.values(), *names.globals.values()) if torch.is_tensor(v)
        ]
    return [getattr(function, "__self__", None)]


def device_of(inputs: Any) -> torch.device:
    devices = [tensor.device for tensor in tensors_in(inputs)]
    if not devices and torch.cuda.is_initialized():
        return torch.device("cuda", torch.cuda.current_device())
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))
