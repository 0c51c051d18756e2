"""The hardware and software behind a job. Only named facts are recorded, so no secret can be."""

from __future__ import annotations

import os
import platform
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

import torch

from runner.measurement.device.identity import cpu_name, device_name, gpu_uuid
from runner.measurement.device.nvml import sensors_of

_LIBRARIES = (
    *("runner", "triton", "hydra-core", "numpy", "nvidia-ml-py"),
    *("nvidia-cublas", "nvidia-cublas-cu12", "nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
    *("tensorrt", "tensorrt-lean", "tensorrt-rtx", "tensorrt-rtx-cu13"),
    *("diffusers", "transformers", "torchao", "comfy-kitchen"),
)


@cache
def describe_hardware(device: torch.device) -> dict[str, Any]:
    hardware: dict[str, Any] = {
        "device": str(device),
        "device_name": device_name(device),
        "cpu": cpu_name(),
        "cpu_count": os.cpu_count(),
        "cores": len(os.sched_getaffinity(0)),
        "threads": torch.get_num_threads(),
        "gpu_count": torch.cuda.device_count(),
    }
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        sensors = sensors_of(gpu_uuid(device))
        hardware |= {
            "uuid": gpu_uuid(device),
            "capability": f"{card.major}.{card.minor}",
            "sm_count": card.multi_processor_count,
            "memory_bytes": card.total_memory,
            "l2_bytes": card.L2_cache_size,
            "power_limit_w": sensors and sensors.power_limit_w(),
            "top_clock_mhz": sensors and sensors.top_clock_mhz(),
        }
    return hardware


@cache
def describe_software(device: torch.device) -> dict[str, Any]:
    sensors = sensors_of(gpu_uuid(device))
    software = {
        "system": platform.platform(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "driver": sensors and sensors.driver(),
    }
    if torch.version.hip:
        software["rocm"] = torch.version.hip
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            software[name] = metadata.version(name)
    return software


def describe_machine(device: torch.device) -> dict[str, Any]:
    return {
        "created": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "created_s": time.time(),
        "hardware": describe_hardware(device),
        "software": describe_software(device),
    }
