"""Finds the device and says what it is."""

from __future__ import annotations

import platform
import re
from pathlib import Path

import torch

from runner.measurement.device.usable import lacks_kernels, why_unusable
from runner.workload import BadInput

_UNUSABLE = "There is a GPU, but {}. To measure the CPU, pass device=cpu."


def resolve_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if cause := why_unusable():
            raise BadInput(_UNUSABLE.format(cause))
        if name == "auto":
            return torch.device("cpu")
        cause = "no CUDA GPU is visible" if torch.version.cuda else "this torch is a CPU build"
        raise BadInput(f"device={name} needs a GPU, but {cause}. Use device=cpu or device=auto.")
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise BadInput(f"There is no {name}. Choose from cuda:0 to cuda:{count - 1}.")
    if is_nvidia(device := torch.device("cuda", index)):
        capability = torch.cuda.get_device_capability(device)
        if cause := lacks_kernels(capability, torch.cuda.get_arch_list()):
            raise BadInput(_UNUSABLE.format(cause))
    return device


def is_nvidia(device: torch.device) -> bool:
    """A ROCm build of torch calls AMD's cards `cuda` too. Those paths are untested on hardware."""
    return device.type == "cuda" and not torch.version.hip


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()


def gpu_uuid(device: torch.device) -> str:
    """Unlike an index, this means the same card whatever CUDA_VISIBLE_DEVICES says."""
    return str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else ""
