"""The most that a card can do: by its specification, and by a measured copy."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from statistics import median

import torch

from runner.flags import Flag
from runner.measurement.cache import cache_bytes
from runner.measurement.cards import operations_per_clock
from runner.measurement.device import gpu_uuid, is_nvidia
from runner.measurement.measure import Method, measure_functions
from runner.measurement.memory import is_out_of_memory
from runner.measurement.nvml import sensors_of
from runner.policies import Fixed
from runner.store.records import Row

_FASTEST_USE = {torch.float32: "tf32", torch.float16: "fp16_acc16", torch.bfloat16: "bf16"}
_FASTEST_USE |= dict.fromkeys((torch.float8_e4m3fn, torch.float8_e5m2), "fp8")
_FASTEST_USE |= dict.fromkeys((torch.int8, torch.uint8), "int8")


def full_flops(device: torch.device, precision: str, clock_mhz: float) -> float | None:
    if not is_nvidia(device):
        return None
    card = torch.cuda.get_device_properties(device)
    rate = operations_per_clock((card.major, card.minor), card.name, precision)
    return rate and rate * card.multi_processor_count * clock_mhz * 1e6


def full_bandwidth(device: torch.device) -> float | None:
    sensors = sensors_of(gpu_uuid(device))
    return sensors.memory_bytes_per_s() if sensors else None


@cache
def copy_bandwidth(device: torch.device) -> float | None:
    """Bytes read plus written per second by a plain copy far larger than the cache."""
    count = 2**28 if device.type == "cuda" else 2**25
    try:
        source = torch.empty(count, dtype=torch.int32, device=device).random_()
        target = torch.empty_like(source)
    except RuntimeError as error:
        if is_out_of_memory(error):
            return None
        raise
    method = Method("auto", "warm", Fixed(count=15, warmup=3))
    (measured,) = measure_functions([lambda: target.copy_(source)], device, method)
    return 2 * source.nbytes / measured.median_s


def add_shares(row: Row, device: torch.device) -> None:
    """The row's rate as a share of a measured copy's, and of the card's full rate."""
    time_s, clock_mhz = median(row.samples_s), row.metrics.get("clock_mhz")
    work, full_rate = row.flops or row.bytes or 0, None
    if row.bytes and not row.flops:
        if bandwidth := copy_bandwidth(device):
            row.metrics["copy_pct"] = 100 * row.bytes / time_s / bandwidth
        full_rate = full_bandwidth(device)
    elif isinstance(clock_mhz, int | float) and not row.emulated:
        precision = str(row.metrics.get("computes_in", row.precision))
        full_rate = full_flops(device, precision, clock_mhz)
    # In a burst, NVML's clock is too slow to say what the kernel ran at.
    if work and full_rate and row.regime == "sustained":
        row.metrics["peak_pct"] = 100 * work / time_s / full_rate


def limit_flags(row: Row, device: torch.device, types: Collection[torch.dtype]) -> list[str]:
    """A flag if the card can't do the row's work in its time. `types` are those of its inputs."""
    sensors = sensors_of(gpu_uuid(device))
    if not sensors:
        return []
    # The job's precision may be a default that the workload ignores, and fp32 may run as TF32.
    precisions = {row.precision, *(_FASTEST_USE.get(dtype, "fp64") for dtype in types)}
    rates = [full_flops(device, name, sensors.top_clock_mhz() or 0) for name in precisions]
    top_flops = max(filter(None, rates), default=None)
    time_s = median(row.samples_s)
    flops, moved = (row.flops or 0) / time_s, (row.bytes or 0) / time_s
    return over_limit(
        flops, top_flops, moved - cache_bytes(device) / time_s, full_bandwidth(device)
    )


def over_limit(
    flops: float, top_flops: float | None, moved: float, top_moved: float | None
) -> list[str]:
    """All are per second. `moved` leaves out the bytes that the cache may serve or hold back."""
    if top_flops and flops > top_flops:
        rates = f"{flops / 1e12:,.0f} TFLOPS is over the card's {top_flops / 1e12:,.0f}"
    elif top_moved and moved > top_moved:
        rates = f"{moved / 1e9:,.0f} GB/s from memory is over the card's {top_moved / 1e9:,.0f}"
    else:
        return []
    cause = "the call skips work, or the case counts work that a mask or the like rightly saves"
    return [Flag.OVER_LIMIT.because(f"{rates}: {cause}")]
