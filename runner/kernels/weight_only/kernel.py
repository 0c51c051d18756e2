"""A plan, compiled and launched."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.kernels import driver
from runner.kernels.arguments import capability_of, on_device
from runner.kernels.weight_only.plan import LINE, TILE, Plan, VectorPlan

FOLDER = Path(__file__).parent
HEADERS = [*sorted(FOLDER.glob("*.cuh")), driver.PTX_WRAPPERS]
MOST_WEIGHTS = 3

#: A kernel's `Arguments`: the weights, M and K, the outputs, and x's address or four tensor maps.
_WEIGHT, _SIZES = struct.Struct("3Q2I"), struct.Struct("2I")
_SIZES_AT = MOST_WEIGHTS * _WEIGHT.size
_FIRST_OUTPUT_WORD = _SIZES_AT // 8 + 1
_X_AT = 8 * (_FIRST_OUTPUT_WORD + MOST_WEIGHTS)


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


def name_of(plan: Plan | VectorPlan) -> str:
    return f"weight_only_{plan.source}_hopper"


def compiled(plan: Plan | VectorPlan) -> bytes:
    source = FOLDER / f"{plan.source}.cu"
    headers = {file.name: file.read_text("utf-8") for file in HEADERS} | {"plan.h": plan.header()}
    return driver.compile_cubin(source.name, source.read_text("utf-8"), headers, "sm_90a")


@cache
def loaded(plan: Plan | VectorPlan, device: int) -> Any:
    with on_device(device):
        driver.ensure_context(device)
        return driver.load_function(compiled(plan), name_of(plan), plan.shared_bytes)


class Launcher:
    """A loaded kernel for one shape of x, and for the weights that lie at these addresses."""

    def __init__(self, plan: Plan | VectorPlan, x: Tensor, weights: Sequence[Weight]) -> None:
        m, k = x.shape[:-1].numel(), x.shape[-1]
        rows = [weight.rows for weight in weights]
        self._shapes = [(*x.shape[:-1], n) for n in rows]
        self._device, self._lock = x.get_device(), threading.Lock()
        self._argument = argument = driver.Struct(_X_AT + 4 * driver.TENSOR_MAP_BYTES)
        sizes = plan.blocks(m, rows), plan.threads, plan.shared_bytes
        self._launch = driver.Launch(loaded(plan, self._device), *sizes, argument, overlaps=True)
        _SIZES.pack_into(argument.words, _SIZES_AT, m, k)
        for index, weight in enumerate(weights):
            addresses = [0 if each is None else each.data_ptr() for each in weight]
            fields = *addresses, weight.rows, weight.scales.numel() > 1
            _WEIGHT.pack_into(argument.words, index * _WEIGHT.size, *fields)
        self._point_at_x: Callable[[int], None] = partial(argument.words.__setitem__, _X_AT // 8)
        if isinstance(plan, Plan):
            self._point_at_x = self._encode_maps(plan, m, k, weights).point_at

    def _encode_maps(
        self, plan: Plan, m: int, k: int, weights: Sequence[Weight]
    ) -> driver.TensorMap:
        """Returns x's."""
        driver.ensure_context(self._device)
        first = self._argument.address + _X_AT
        for index, weight in enumerate(() if plan.is_fp4 else weights, 1):
            home = first + index * driver.TENSOR_MAP_BYTES
            # Memory delivers two neighbouring steps faster together.
            codes = driver.TensorMap(home, (weight.rows, k), (TILE, LINE), 1, 256)
            codes.point_at(weight.codes.data_ptr())
        return driver.TensorMap(first, (m, k), (min(m, plan.tokens), LINE // 2), 2)

    def __call__(self, x: Tensor, _: object = None) -> list[Tensor]:
        outputs = [x.new_empty(shape) for shape in self._shapes]
        with on_device(self._device), self._lock:
            driver.ensure_context(self._device)
            self._point_at_x(x.data_ptr())
            for word, output in enumerate(outputs, _FIRST_OUTPUT_WORD):
                self._argument.words[word] = output.data_ptr()
            self._launch(driver.current_stream(self._device))
        return outputs


def suits(device: torch.device) -> bool:
    return capability_of(device)[0] == 9
