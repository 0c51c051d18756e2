"""A plan, compiled and launched."""

from __future__ import annotations

import struct
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.kernels import driver
from runner.kernels.arguments import capability_of, on_device
from runner.kernels.weight_only.plan import LINE, TILE, Plan

NAME = "weight_only_gemm_hopper"
SOURCE = Path(__file__).with_name("gemm.cu")
HEADERS = [*sorted(SOURCE.parent.glob("*.cuh")), driver.PTX_WRAPPERS]
MOST_WEIGHTS = 3

#: gemm.cu's `Arguments`: four tensor maps, the weights, M and K, and the outputs.
_WEIGHT, _WEIGHTS_AT = struct.Struct("3Q2I"), 4 * driver.TENSOR_MAP_BYTES
_SIZES, _SIZES_AT = struct.Struct("2I"), _WEIGHTS_AT + MOST_WEIGHTS * _WEIGHT.size
_FIRST_OUTPUT_WORD, _ARGUMENT_BYTES = _SIZES_AT // 8 + 1, 640


class Weight(NamedTuple):
    codes: Tensor
    scales: Tensor
    bias: Tensor | None = None

    @property
    def is_fp4(self) -> bool:
        return self.codes.dtype == torch.int32

    @property
    def rows(self) -> int:
        return (self.scales if self.is_fp4 else self.codes).shape[0]


def compiled(plan: Plan) -> bytes:
    headers = {file.name: file.read_text("utf-8") for file in HEADERS} | {"plan.h": plan.header()}
    return driver.compile_cubin(SOURCE.name, SOURCE.read_text("utf-8"), headers, "sm_90a")


@cache
def loaded(plan: Plan, device: int) -> Any:
    with on_device(device):
        driver.ensure_context(device)
        return driver.load_function(compiled(plan), NAME, plan.shared_bytes)


class Launcher:
    """A loaded kernel for one shape of x, and for the weights that lie at these addresses."""

    def __init__(self, plan: Plan, x: Tensor, weights: Sequence[Weight]) -> None:
        m, k = x.shape[:-1].numel(), x.shape[-1]
        rows = [weight.rows for weight in weights]
        self._shapes = [(*x.shape[:-1], n) for n in rows]
        self._device, self._lock = x.get_device(), threading.Lock()
        self._argument = argument = driver.Struct(_ARGUMENT_BYTES)
        sizes = plan.blocks(m, rows), plan.threads, plan.shared_bytes
        self._launch = driver.Launch(loaded(plan, self._device), *sizes, argument, overlaps=True)
        self._x = driver.TensorMap(argument.address, (m, k), (min(m, plan.tokens), LINE // 2), 2)
        _SIZES.pack_into(argument.words, _SIZES_AT, m, k)
        driver.ensure_context(self._device)
        for index, (weight, n) in enumerate(zip(weights, rows, strict=True)):
            addresses = [0 if each is None else each.data_ptr() for each in weight]
            at, scale_stride = _WEIGHTS_AT + index * _WEIGHT.size, weight.scales.numel() > 1
            _WEIGHT.pack_into(argument.words, at, *addresses, n, scale_stride)
            if not weight.is_fp4:  # Memory delivers two neighbouring steps faster together.
                home = argument.address + (1 + index) * driver.TENSOR_MAP_BYTES
                driver.TensorMap(home, (n, k), (TILE, LINE), 1, 256).point_at(addresses[0])

    def __call__(self, x: Tensor, _: object = None) -> list[Tensor]:
        outputs = [x.new_empty(shape) for shape in self._shapes]
        with on_device(self._device), self._lock:
            driver.ensure_context(self._device)
            self._x.point_at(x.data_ptr())
            for word, output in enumerate(outputs, _FIRST_OUTPUT_WORD):
                self._argument.words[word] = output.data_ptr()
            self._launch(driver.current_stream(self._device))
        return outputs


def suits(device: torch.device) -> bool:
    return capability_of(device)[0] == 9
