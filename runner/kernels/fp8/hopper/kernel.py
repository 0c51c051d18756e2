"""A plan, compiled and launched."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from runner.kernels import driver
from runner.kernels.fp8.hopper.plan import TILE_K, Plan

#: gemm.cu's `Arguments`: three tensor maps and two pointers, padded to a multiple of 64 bytes.
ARGUMENT_BYTES = 448
POINTER_WORDS = slice(48, 50)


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
        source = Path(__file__).with_name("gemm.cu").read_text("utf-8")
        headers = {"plan.h": self.plan.header(), "ptx.cuh": driver.PTX_WRAPPERS.read_text("utf-8")}
        return driver.compile_cubin("gemm.cu", source, headers, "sm_90a")

    def upcasts(self, x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor) -> bool:
        return False

    def __call__(self, x8: torch.Tensor, w8: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        """The operands must be contiguous, of the plan's shape and on the current device."""
        out = x8.new_empty((self.plan.m, self.plan.n), dtype=torch.bfloat16)
        device = out.get_device()
        driver.ensure_context(device)
        stream = torch.cuda.current_stream(device).cuda_stream
        _launcher(self, device).launch(
            x8.data_ptr(), w8.data_ptr(), scale.data_ptr(), out.data_ptr(), stream
        )
        return out


class Launcher:
    """A kernel loaded on the current device, and the argument that all its launches reuse."""

    def __init__(self, kernel: Kernel) -> None:
        plan = kernel.plan
        function = driver.load_function(kernel.build(), kernel.name, plan.shared_bytes)
        blocks = plan.sms if plan.persistent else plan.blocks
        if plan.persistent and plan.cluster > 1:
            resident = driver.resident_clusters(
                function, plan.cluster, plan.threads, plan.shared_bytes
            )
            blocks = min(blocks // plan.cluster, resident) * plan.cluster
        self._grid = function, blocks, plan.threads, plan.shared_bytes

        self._argument, self._lock = driver.Struct(ARGUMENT_BYTES), threading.Lock()
        x, w, out = (self._argument.address + i * driver.TENSOR_MAP_BYTES for i in range(3))
        self._x = driver.TensorMap(x, (plan.m, plan.k), (plan.x_rows, TILE_K), 1)
        self._w = driver.TensorMap(w, (plan.n, plan.k), (plan.tile_n // plan.sharing, TILE_K), 1)
        self._out = driver.TensorMap(out, (plan.m, plan.n), (16, plan.chunk_n), 2)

    def launch(self, x: int, w: int, scale: int, out: int, stream: int) -> None:
        with self._lock:
            self._x.point_at(x)
            self._w.point_at(w)
            self._out.point_at(out)
            self._argument.words[POINTER_WORDS] = [scale, out]
            driver.launch(*self._grid, stream, self._argument)


@cache
def _launcher(kernel: Kernel, device: int) -> Launcher:
    with torch.cuda.device(device):
        return Launcher(kernel)
