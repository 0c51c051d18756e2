"""Chooses our kernel for a shape: a short list by rule, then the fastest of those by the clock."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Protocol

import torch

from runner.kernels.cache import cached, look_up
from runner.kernels.fp8.hopper.plan import plans, supports

SHORT_LIST = 6
#: How `tune`'s caller times a kernel. Reword it when that changes, so that old choices lapse.
TIMING = "bursts, from a cold cache with no dirty lines"
#: An edit to any of these may change which kernel is the fastest.
SOURCES = [
    Path(__file__).parent / name
    for name in ("hopper/gemm.cu", "../ptx.cuh", "hopper/plan.py", "portable.py")
]


class Gemm(Protocol):
    #: The kernel's name in a profile.
    name: str

    @property
    def label(self) -> str:
        """Tells a shape's candidates apart."""

    def build(self) -> object:
        """Compile what can be compiled ahead of the first call."""

    def upcasts(self, x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor) -> bool:
        """Whether it multiplies in a wider type than FP8 on this card."""

    def __call__(self, x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor) -> torch.Tensor: ...


def candidates(
    shape: tuple[int, ...], device: torch.device, *, fast: bool, portable: bool
) -> Sequence[Gemm]:
    """The likely fastest first. Only the path taken is imported, as Triton is slow to load."""
    (m, n, k), card = shape, torch.cuda.get_device_properties(device)
    sms = card.multi_processor_count
    if not portable and card.major == 9 and supports(n, k):
        from runner.kernels.fp8.hopper.kernel import Kernel

        return [Kernel(plan) for plan in plans(m, n, k, fast=fast, sms=sms)[:SHORT_LIST]]

    from runner.kernels.fp8.portable import kernels

    limit = card.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return kernels(m, n, fast=fast, sms=sms, shared_limit=limit)


def tune(
    shape: tuple[int, ...],
    device: torch.device,
    seconds: Callable[[Gemm], float],
    *,
    fast: bool,
    portable: bool = False,
) -> Gemm:
    """The fastest candidate by `seconds`. It is timed once per card, and remembered on disk."""
    kernels = candidates(shape, device, fast=fast, portable=portable)

    def race() -> bytes:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda kernel: kernel.build(), kernels))
        return min(kernels, key=seconds).label.encode()

    if len(kernels) == 1:
        return kernels[0]
    winner = cached(_key(shape, device, kernels), ".tuned", race)
    chosen.cache_clear()
    return _labelled(kernels, winner)


@cache
def chosen(shape: tuple[int, ...], device: torch.device, fast: bool) -> Gemm:
    """What `tune` found if it has run, and else the first candidate. Nothing is timed."""
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < (8, 9):
        raise ValueError(f"fp8_gemm needs sm_89 or newer; {device} is sm_{major}{minor}")
    kernels = candidates(shape, device, fast=fast, portable=False)
    winner = look_up(_key(shape, device, kernels), ".tuned")
    return kernels[0] if winner is None else _labelled(kernels, winner)


def _key(shape: tuple[int, ...], device: torch.device, kernels: Sequence[Gemm]) -> object:
    sources = [hashlib.sha256(file.read_bytes()).hexdigest() for file in SOURCES]
    return TIMING, sources, torch.cuda.get_device_name(device), tuple(shape), kernels


def _labelled(kernels: Sequence[Gemm], label: bytes) -> Gemm:
    return next(kernel for kernel in kernels if kernel.label == label.decode())
