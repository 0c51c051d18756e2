"""Memory in use: torch's allocations on a GPU, the resident set on a CPU."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import torch

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|ALLOC_FAILED|std::bad_alloc"
    r"|size calculation overflowed|integer multiplication overflow|Overflow when unpacking"
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return _OUT_OF_MEMORY.search(str(error)) is not None


def in_use(device: torch.device) -> int:
    return torch.cuda.memory_allocated(device) if device.type == "cuda" else _status("VmRSS")


def reset_peak(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def peak(device: torch.device) -> int:
    """Zero where the system doesn't say."""
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else _status("VmHWM")


def _status(name: str) -> int:
    with suppress(OSError):
        if match := re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    return 0
