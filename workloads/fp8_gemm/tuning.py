"""Chooses our kernel for a shape: a short list by rule, then the fastest of those by the clock."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch

from runner import measure
from workloads.fp8_gemm.cache import cached
from workloads.fp8_gemm.hopper.plan import plans, supports

SHORT_LIST = 6


class Gemm(Protocol):
    #: The kernel's name in a profile.
    name: str

    @property
    def label(self) -> str:
        """Tells a shape's candidates apart."""

    def build(self) -> object:
        """Compile what can be compiled ahead of the first call."""

    def __call__(self, x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor) -> torch.Tensor: ...


def candidates(
    shape: tuple[int, ...], device: torch.device, *, fast: bool, portable: bool
) -> Sequence[Gemm]:
    """Each path is imported only when it is taken: Triton is slow to import."""
    (m, n, k), card = shape, torch.cuda.get_device_properties(device)
    sms = card.multi_processor_count
    if not portable and card.major == 9 and supports(n, k):
        from workloads.fp8_gemm.hopper.kernel import Kernel

        return [Kernel(plan) for plan in plans(m, n, k, fast=fast, sms=sms)[:SHORT_LIST]]

    from workloads.fp8_gemm.portable import kernels

    limit = card.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return kernels(m, n, fast=fast, sms=sms, shared_limit=limit)


def fastest(kernels: Sequence[Gemm], inputs: Sequence[torch.Tensor], card: str) -> Gemm:
    """Times the kernels on the first run with this card and shape, and remembers the winner."""

    def race() -> bytes:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda kernel: kernel.build(), kernels))
        times = [measure(kernel, *inputs, iterations="quick").median_s for kernel in kernels]
        return kernels[times.index(min(times))].label.encode()

    if len(kernels) == 1:
        return kernels[0]
    winner = cached((card, kernels, [tensor.shape for tensor in inputs]), ".tuned", race).decode()
    return next(kernel for kernel in kernels if kernel.label == winner)
