"""Memory in use: torch's allocations on a GPU, the resident set on a CPU."""

from __future__ import annotations

import re
import resource
from contextlib import suppress
from pathlib import Path

import psutil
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
    return _allocated(device) if device.type == "cuda" else _status("VmRSS")


def reserved(device: torch.device) -> int:
    """What counts towards running out, also where a CPU's pages haven't been touched."""
    return _allocated(device) if device.type == "cuda" else _status("VmData")


def _allocated(device: torch.device) -> int:
    # memory_allocated flattens every statistic first, which takes ten times as long.
    statistics = torch.cuda.memory_stats_as_nested_dict(device)
    return statistics["allocated_bytes"]["all"]["current"] if statistics else 0


def capacity(device: torch.device) -> int:
    """The most that this process can have."""
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        return int(total * torch.cuda.get_per_process_memory_fraction(device))
    most, _ = resource.getrlimit(resource.RLIMIT_DATA)
    return most if most > 0 else psutil.virtual_memory().total


def spare(device: torch.device) -> int:
    """How much may go into preparing calls ahead of their turn."""
    most = 4 * 2**30 if device.type == "cuda" else 256 * 2**20
    return min(most, (capacity(device) - reserved(device)) // 4)


def reset_peak(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def peak(device: torch.device) -> int:
    """Zero on a CPU, whose resident set says more about its allocator than about a call."""
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0


def limit(device: torch.device) -> None:
    """Make an allocation that can't fit fail at once, instead of swapping the machine to death."""
    if device.type == "cpu":
        with suppress(OSError, ValueError, AttributeError):
            mapped, (_, hard) = _status("VmData"), resource.getrlimit(resource.RLIMIT_DATA)
            resource.setrlimit(resource.RLIMIT_DATA, (mapped + int(0.9 * _free_on_host()), hard))
    elif (card := torch.cuda.get_device_properties(device)).is_integrated:
        # Untested on hardware. A GB10 takes its memory from the host's.
        share = min(0.9 * _free_on_host() / card.total_memory, 1.0)
        torch.cuda.set_per_process_memory_fraction(share, device)


def _free_on_host() -> int:
    free = psutil.virtual_memory().available
    for limit_file, used_file in (
        ("memory.max", "memory.stat"),
        ("memory/memory.limit_in_bytes", "memory/memory.stat"),
    ):
        with suppress(OSError, ValueError):
            most = int(Path("/sys/fs/cgroup", limit_file).read_text())
            stats = dict(map(str.split, Path("/sys/fs/cgroup", used_file).read_text().splitlines()))
            free = min(free, most - int(stats.get("anon") or stats.get("total_rss") or 0))
    return free


def _status(name: str) -> int:
    with suppress(OSError):
        if match := re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    return 0
