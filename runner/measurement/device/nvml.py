"""Reads a GPU's sensors. Anything that NVML can't say is None."""

from __future__ import annotations

from functools import cache
from typing import Any

import pynvml

#: Slow-downs by NVML's bit. Idling and clocks that an administrator set are not among them.
THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slow-down",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}


def _ask(function: str, *arguments: Any) -> Any:
    try:
        return getattr(pynvml, function)(*arguments)
    except (pynvml.NVMLError, AttributeError, OSError):
        return None


class Sensors:
    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def ask(self, function: str, *arguments: Any) -> Any:
        return _ask(f"nvmlDeviceGet{function}", self.handle, *arguments)

    def clock_mhz(self) -> int | None:
        return self.ask("ClockInfo", pynvml.NVML_CLOCK_SM)

    def top_clock_mhz(self) -> int | None:
        return self.ask("MaxClockInfo", pynvml.NVML_CLOCK_SM)

    def power_w(self) -> float | None:
        # nvmlDeviceGetPowerUsage is a one-second average on recent cards, and would lag the load.
        fields = self.ask("FieldValues", [pynvml.NVML_FI_DEV_POWER_INSTANT])
        if not fields or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
            return None
        return fields[0].value.uiVal / 1e3

    def power_limit_w(self) -> float | None:
        milliwatts = self.ask("EnforcedPowerLimit")
        return None if milliwatts is None else milliwatts / 1e3

    def energy_j(self) -> float | None:
        millijoules = self.ask("TotalEnergyConsumption")
        return None if millijoules is None else millijoules / 1e3

    def temperature_c(self) -> int | None:
        return self.ask("Temperature", pynvml.NVML_TEMPERATURE_GPU)

    def throttle_bits(self) -> int | None:
        bits = self.ask("CurrentClocksEventReasons")
        return self.ask("CurrentClocksThrottleReasons") if bits is None else bits

    def process_count(self) -> int | None:
        processes = self.ask("ComputeRunningProcesses")
        return None if processes is None else len(processes)

    def memory_bytes_per_s(self) -> float | None:
        megahertz = self.ask("MaxClockInfo", pynvml.NVML_CLOCK_MEM)
        bits = self.ask("MemoryBusWidth")
        return 2 * megahertz * 1e6 * bits / 8 if megahertz and bits else None

    def driver(self) -> str | None:
        return _ask("nvmlSystemGetDriverVersion")


@cache
def sensors_of(uuid: str) -> Sensors | None:
    """By UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES."""
    if not uuid:
        return None
    _ask("nvmlInit")
    for prefix in ("GPU-", "MIG-"):
        if (handle := _ask("nvmlDeviceGetHandleByUUID", prefix + uuid)) is not None:
            return Sensors(handle)
    return None
