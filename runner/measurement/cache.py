"""Evicts a call's data from the last-level cache."""

from __future__ import annotations

from pathlib import Path

import torch

_ASSUMED_CPU_CACHE_BYTES = 32 * 2**20


class CacheFlusher:
    def __init__(self, device: torch.device) -> None:
        # Twice the size, because caches don't evict in strict order of age.
        self.buffer = torch.empty(2 * cache_bytes(device), dtype=torch.uint8, device=device)
        self.flush()

    def flush(self) -> None:
        self.buffer.zero_()


def cache_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).L2_cache_size
    levels = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kibibytes = [int(level.read_text().strip().rstrip("K")) for level in levels]
    return max(kibibytes, default=0) * 1024 or _ASSUMED_CPU_CACHE_BYTES
