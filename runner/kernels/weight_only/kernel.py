"""A plan, compiled and launched."""

from __future__ import annotations

import struct
import threading
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from runner.kernels import driver
from runner.kernels.arguments import on_device
from runner.kernels.weight_only.plan import LINE, ROWS, Plan

NAME = "weight_only_gemm_hopper"
SOURCE = Path(__file__).with_name("gemm.cu")
HEADERS = [SOURCE.with_name("instructions.cuh"), driver.PTX_WRAPPERS]

#: gemm.cu's `Arguments`, after its two tensor maps.
_PER_CALL, _PER_CALL_AT = struct.Struct("4Q4I"), 2 * driver.TENSOR_MAP_BYTES
_ARGUMENT_BYTES = 384


def compiled(plan: Plan) -> bytes:
    headers = {file.name: file.read_text("utf-8") for file in HEADERS} | {"plan.h": plan.header()}
    return driver.compile_cubin(SOURCE.name, SOURCE.read_text("utf-8"), headers, "sm_90a")


@cache
def loaded(plan: Plan, device: int) -> Any:
    with on_device(device):
        driver.ensure_context(device)
        return driver.load_function(compiled(plan), NAME, plan.shared_bytes)


class Launcher:
    """A loaded kernel at one shape, and the argument that all its launches reuse."""

    def __init__(self, plan: Plan, shape: tuple[int, int, int], device: int) -> None:
        (m, n, k), self._shape, self._device = shape, shape, device
        self._argument, self._lock = driver.Struct(_ARGUMENT_BYTES), threading.Lock()
        sizes = plan.blocks(m, n), plan.threads, plan.shared_bytes
        self._launch = driver.Launch(loaded(plan, device), *sizes, self._argument, overlaps=True)
        x, w = (self._argument.address + i * driver.TENSOR_MAP_BYTES for i in range(2))
        self._x = driver.TensorMap(x, (m, k), (min(m, plan.tokens), LINE // 2), 2)
        # Memory delivers two neighbouring steps faster together.
        self._w = driver.TensorMap(w, (n, k * LINE // plan.step), (ROWS, LINE), 1, 256)

    def __call__(
        self, x: Tensor, codes: Tensor, blocks: Tensor | None, scales: Tensor, bias: Tensor | None
    ) -> Tensor:
        out = x.new_empty(self._shape[:2])
        addresses = (0 if each is None else each.data_ptr() for each in (blocks, scales, bias, out))
        with on_device(self._device), self._lock:
            driver.ensure_context(self._device)
            self._x.point_at(x.data_ptr())
            self._w.point_at(codes.data_ptr())
            words, scale_stride = self._argument.words, scales.numel() > 1
            _PER_CALL.pack_into(words, _PER_CALL_AT, *addresses, *self._shape, scale_stride)
            self._launch(driver.current_stream(self._device))
        return out


def suits(device: torch.device) -> bool:
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return is_nvidia and torch.cuda.get_device_capability(device)[0] == 9
