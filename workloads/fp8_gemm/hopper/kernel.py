"""A plan, compiled and launched."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from workloads.fp8_gemm.hopper import cuda
from workloads.fp8_gemm.hopper.plan import TILE_K, Plan


@dataclass(frozen=True)
class Kernel:
    plan: Plan

    name = "fp8_gemm_hopper"

    @property
    def label(self) -> str:
        plan = self.plan
        sharing = f" multicast={plan.sharing}" if plan.sharing > 1 else ""
        split = f" split_k={plan.split}" if plan.split > 1 else ""
        return f"hopper {plan.tile_m}x{plan.tile_n}x{TILE_K} stages={plan.stages}{sharing}{split}"

    def build(self) -> bytes:
        source, wrappers = (
            Path(__file__).with_name(name).read_text("utf-8") for name in ("gemm.cu", "ptx.cuh")
        )
        return cuda.compile_cubin(source, {"plan.h": self.plan.header(), "ptx.cuh": wrappers})

    def __call__(self, x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        """The operands must be contiguous, of the plan's shape and on the current device."""
        out = x8.new_empty((self.plan.m, self.plan.n), dtype=torch.bfloat16)
        device = out.get_device()
        argument = arguments(
            self.plan, x8.data_ptr(), w8.data_ptr(), scale.data_ptr(), out.data_ptr()
        )
        cuda.launch(*load(self, device), torch.cuda.current_stream(device).cuda_stream, argument)
        return out


@cache
def load(kernel: Kernel, device: int) -> tuple[Any, int, int, int]:
    """The function, and its blocks, threads and shared bytes."""
    plan = kernel.plan
    with torch.cuda.device(device):
        function = cuda.load_function(kernel.build(), kernel.name, plan.shared_bytes)
        blocks = plan.sms if plan.persistent else plan.blocks
        if plan.persistent and plan.cluster > 1:
            resident = cuda.resident_clusters(
                function, plan.cluster, plan.threads, plan.shared_bytes
            )
            blocks = min(blocks // plan.cluster, resident) * plan.cluster
    return function, blocks, plan.threads, plan.shared_bytes


@lru_cache(maxsize=256)
def arguments(plan: Plan, x: int, w: int, scale: int, out: int) -> bytes:
    """gemm.cu's `Arguments`. They depend on addresses alone, which the allocator reuses."""
    return struct.pack(
        "128s128s128s2Q48x",
        cuda.tensor_map(x, (plan.m, plan.k), (plan.x_rows, TILE_K), 1),
        cuda.tensor_map(w, (plan.n, plan.k), (plan.tile_n // plan.sharing, TILE_K), 1),
        cuda.tensor_map(out, (plan.m, plan.n), (16, plan.chunk_n), 2),
        scale,
        out,
    )
