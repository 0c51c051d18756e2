"""Says why a GPU that is there can't be used."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import pynvml
import torch

#: The CUDA versions that torch has builds for, newest first.
_BUILDS = ((13, 0), (12, 8), (12, 6))
_HIDING = ("", "-1", "none", "nodevfiles")


def why_unusable() -> str:
    """For when torch finds no GPU. Empty if there is none, or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip().lower() in _HIDING:
        return ""
    try:
        pynvml.nvmlInit()
        count, driver = pynvml.nvmlDeviceGetCount(), pynvml.nvmlSystemGetCudaDriverVersion()
    except pynvml.NVMLError as error:
        if not any(Path("/dev").glob("nvidia[0-9]*")):
            return ""
        return f"its driver doesn't answer ({error}). Reboot or reinstall it until nvidia-smi works"
    return mismatch(torch.version.cuda, (driver // 1000, driver % 1000 // 10)) if count else ""


def mismatch(build: str | None, driver: tuple[int, int]) -> str:
    """`build` is torch's CUDA version, and `driver` the newest that the driver runs."""
    if build and int(build.partition(".")[0]) <= driver[0]:
        return "CUDA can't start. Check CUDA_VISIBLE_DEVICES, and that nvidia-smi works"
    cause = f"this torch is built for CUDA {build}" if build else "this torch has no CUDA support"
    # A driver runs every build of its own major version.
    same_major = [version for version in _BUILDS if version[0] == driver[0]][-1:]
    fitting = [version for version in _BUILDS if version <= driver] or same_major
    if not fitting:
        return f"its driver stops at CUDA {driver[0]}.{driver[1]}. Install driver 525 or newer"
    return f"{cause}, and the driver is for {driver[0]}.{driver[1]}. Run: {_install(fitting[0])}"


def lacks_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> str:
    """Why this build of torch has no code for a card. Empty if it has."""
    if not architectures:
        return ""
    number = 10 * capability[0] + capability[1]
    for kind, _, target in (name.partition("_") for name in architectures):
        version = int(target.rstrip("af"))
        if version <= number and (kind == "compute" or version // 10 == capability[0]):
            return ""
    fitting = _BUILDS[-1] if number < 75 else _BUILDS[0]
    return f"this torch has no kernels for sm_{number}. Run: {_install(fitting)}"


def _install(version: tuple[int, int]) -> str:
    index = f"https://download.pytorch.org/whl/cu{version[0]}{version[1]}"
    return f"pip install --force-reinstall torch --index-url {index}"
