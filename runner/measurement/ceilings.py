"""The most that a card can do: by its specification, and by a measured copy."""

from __future__ import annotations

from functools import cache

import torch

from runner.config.schema import IterationsConfig
from runner.measurement.device import gpu_uuid
from runner.measurement.memory import is_out_of_memory
from runner.measurement.nvml import sensors_of
from runner.measurement.subject import Subject
from runner.measurement.timing import Method, time_rivals

# Dense operations per clock per SM. Only the sm_90 row has been checked on hardware.
_COLUMNS = ("fp64", "fp32", "tf32", "fp16", "fp8", "int8", "nvfp4")
_PER_CLOCK = {
    (8, 0): (128, 128, 1024, 2048, None, 4096, None),
    (8, 6): (4, 256, 512, 1024, None, 2048, None),
    (8, 9): (4, 256, 512, 1024, 2048, 2048, None),
    (9, 0): (256, 256, 2048, 4096, 8192, 8192, None),
    (10, 0): (128, 256, 4096, 8192, 16384, 16384, 32768),
    (12, 0): (4, 256, 512, 1024, 2048, 2048, 4096),
}
_SAME_RATE_AS = {"bf16": "fp16", "fp16_acc16": "fp16", "fp8_fast": "fp8"}
#: GeForce cards run these at half rate, because they accumulate in fp32.
_HALVED_ON_GEFORCE = ("tf32", "fp16", "bf16", "fp8", "fp8_fast")
#: Sold with tensor cores cut down by an amount that the architecture doesn't tell.
_CUT_DOWN = ("H20", "H800", "A10", "A10G", "L40", "L20", "L2")


def operations_per_clock(capability: tuple[int, int], card: str, precision: str) -> int | None:
    """Per SM. None for a card or a precision that the table doesn't know."""
    if capability not in _PER_CLOCK or any(word in _CUT_DOWN for word in card.split()):
        return None
    rates = dict(zip(_COLUMNS, _PER_CLOCK[capability], strict=True))
    rate = rates.get(_SAME_RATE_AS.get(precision, precision))
    return rate // 2 if rate and "GeForce" in card and precision in _HALVED_ON_GEFORCE else rate


def full_flops(device: torch.device, precision: str, clock_mhz: float) -> float | None:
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
    subject = Subject(lambda: target.copy_(source), device)
    subject.observe()
    method = Method("auto", "warm", IterationsConfig("fixed", count=15, warmup=3))
    return 2 * source.nbytes / time_rivals([subject], method)[0].median_s
