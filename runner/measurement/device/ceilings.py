"""The most that a card can do, by its specification."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from pathlib import Path

import torch

from runner.measurement.device.cards import operations_per_clock
from runner.measurement.device.identity import gpu_uuid, is_nvidia
from runner.measurement.device.nvml import sensors_of

_ASSUMED_CPU_CACHE_BYTES = 32 * 2**20
_FASTEST_USE = {torch.float32: "tf32", torch.float16: "fp16_acc16", torch.bfloat16: "bf16"}
_FASTEST_USE |= dict.fromkeys((torch.float8_e4m3fn, torch.float8_e5m2), "fp8")
_FASTEST_USE |= dict.fromkeys((torch.int8, torch.uint8), "int8")


def full_flops(device: torch.device, precision: str, clock_mhz: float) -> float | None:
    if not is_nvidia(device):
        return None
    card = torch.cuda.get_device_properties(device)
    rate = operations_per_clock((card.major, card.minor), card.name, precision)
    return rate and rate * card.multi_processor_count * clock_mhz * 1e6


@cache
def full_bandwidth(device: torch.device) -> float | None:
    sensors = sensors_of(gpu_uuid(device))
    return sensors.memory_bytes_per_s() if sensors else None


def top_flops(device: torch.device, precision: str, types: Collection[torch.dtype]) -> float | None:
    """At its top clock, in the fastest precision that inputs of these types allow."""
    sensors = sensors_of(gpu_uuid(device))
    clock_mhz = (sensors and sensors.top_clock_mhz()) or 0
    # The job's precision may be a default that the workload ignores, and fp32 may run as TF32.
    precisions = {precision, *(_FASTEST_USE.get(dtype, "fp64") for dtype in types)}
    rates = (full_flops(device, name, clock_mhz) for name in precisions)
    return max(filter(None, rates), default=None)


@cache
def cache_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).L2_cache_size
    levels = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kibibytes = [int(level.read_text().strip().rstrip("K")) for level in levels]
    return max(kibibytes, default=0) * 1024 or _ASSUMED_CPU_CACHE_BYTES
