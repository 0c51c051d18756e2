"""A plan, compiled and launched."""

from __future__ import annotations

import struct
import threading
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from runner.kernels import driver
from runner.kernels.fp8.hopper.plan import Plan
from runner.kernels.fp8.hopper.tiling import TILE_K, Tiling
from runner.kernels.fp8.recipe import scale_strides

NAME = "fp8_gemm_hopper"
SOURCE = Path(__file__).with_name("gemm.cu")
HEADERS = [SOURCE.with_name("layout.cuh"), SOURCE.with_name("scales.cuh"), driver.PTX_WRAPPERS]

# layout.cuh's `Arguments`: three tensor maps, what the plan fixes, and what each call sets.
_PER_PLAN, _PER_CALL = struct.Struct("15I4x"), struct.Struct("QIIQIIQ")
_PER_PLAN_AT = 3 * driver.TENSOR_MAP_BYTES
_PER_CALL_AT = _PER_PLAN_AT + _PER_PLAN.size
_ARGUMENT_BYTES = 512


def compiled(tiling: Tiling) -> bytes:
    headers = {file.name: file.read_text("utf-8") for file in HEADERS}
    headers["tiling.h"] = tiling.header()
    return driver.compile_cubin(SOURCE.name, SOURCE.read_text("utf-8"), headers, "sm_90a")


@cache
def _loaded(tiling: Tiling, device: int) -> tuple[Any, int]:
    """The function, and how many of its blocks can run at once if they form clusters."""
    with torch.cuda.device(device):
        driver.ensure_context(device)
        function = driver.load_function(compiled(tiling), NAME, tiling.shared_bytes)
        if tiling.cluster == 1:
            return function, 0
        clusters = driver.resident_clusters(
            function, tiling.cluster, tiling.threads, tiling.shared_bytes
        )
        return function, clusters * tiling.cluster


@dataclass(frozen=True)
class Kernel:
    plan: Plan
    _launchers: dict[object, Launcher] = field(default_factory=dict, compare=False, repr=False)

    name = NAME

    @property
    def label(self) -> str:
        return f"hopper {self.plan.tiling.label}" + (" w_in_l2" if self.plan.reuses_w else "")

    @property
    def variant(self) -> Tiling:
        return self.plan.tiling

    def build(self) -> bytes:
        return compiled(self.plan.tiling)

    def load(self, device: int) -> None:
        _loaded(self.plan.tiling, device)

    def upcasts(self) -> bool:
        return False

    def prepare(self, x_scales: Tensor, w_scales: Tensor | None) -> Launcher:
        scaling = self.plan.tiling.recipe.scaling
        strides = *scale_strides(scaling, x_scales), *scale_strides(scaling, w_scales)
        key = x_scales.device, strides
        if key not in self._launchers:
            self._launchers[key] = Launcher(self.plan, *key)
        return self._launchers[key]

    def __call__(
        self,
        x8: Tensor,
        w8: Tensor,
        x_scales: Tensor,
        w_scales: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        return self.prepare(x_scales, w_scales)(x8, w8, x_scales, w_scales, bias)


class Launcher:
    """A loaded kernel at one shape, and the argument that all its launches reuse."""

    def __init__(self, plan: Plan, device: torch.device, scale_strides: tuple[int, ...]) -> None:
        tiling = plan.tiling
        function, resident = _loaded(tiling, device.index)
        self._shape, self._device, self._strides = (plan.m, plan.n), device, scale_strides
        blocks = plan.blocks
        if tiling.split == 1:
            blocks = min(blocks, plan.sms - plan.sms % tiling.cluster, resident or plan.sms)
        self._argument, self._lock = driver.Struct(_ARGUMENT_BYTES), threading.Lock()
        self._launch = driver.Launch(
            function, blocks, tiling.threads, tiling.shared_bytes, self._argument, overlaps=True
        )
        _PER_PLAN.pack_into(self._argument.words, _PER_PLAN_AT, *_per_plan(plan))

        x, w, out = (self._argument.address + i * driver.TENSOR_MAP_BYTES for i in range(3))
        x_box, w_box = plan.x_box, tiling.tile_n // tiling.share_w
        self._x = driver.TensorMap(x, (plan.m, plan.k), (x_box, TILE_K), 1)
        # Memory delivers two neighbouring steps faster together.
        self._w = driver.TensorMap(
            w, (plan.n, plan.k), (w_box, TILE_K), 1, 256 if plan.m <= 128 else 128
        )
        chunk = 16 * tiling.team, tiling.chunk_b
        self._out = driver.TensorMap(
            out, (plan.m, plan.n), chunk[::-1] if tiling.swap else chunk, 2
        )

    def __call__(
        self,
        x8: Tensor,
        w8: Tensor,
        x_scales: Tensor,
        w_scales: Tensor | None,
        bias: Tensor | None,
    ) -> Tensor:
        """This is all that a call costs the host, so it is spelled out."""
        index = self._device.index
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return self(x8, w8, x_scales, w_scales, bias)
        (m, n), (x_row, x_step, w_row, w_step) = self._shape, self._strides
        out = torch.empty(m, n, dtype=torch.bfloat16, device=self._device)
        x_at = x_scales.data_ptr()
        w_at = 0 if w_scales is None else w_scales.data_ptr()
        bias_at = 0 if bias is None else bias.data_ptr()
        driver.ensure_context(index)
        with self._lock:
            self._x.point_at(x8.data_ptr())
            self._w.point_at(w8.data_ptr())
            self._out.point_at(out.data_ptr())
            words = self._argument.words
            _PER_CALL.pack_into(
                words, _PER_CALL_AT, x_at, x_row, x_step, w_at, w_row, w_step, bias_at
            )
            self._launch(driver.current_stream(index))
        return out


def _per_plan(plan: Plan) -> list[int]:
    last_band, last_height = divmod(plan.down - 1, plan.band_height)
    divisors = plan.band_height * plan.across, plan.band_height, last_height + 1
    return [
        *(word for divisor in divisors for word in (divisor, (2**32 - 1) // divisor)),
        *(plan.down * plan.across, plan.across, last_band, plan.steps, plan.run),
        *(plan.m, plan.n, plan.k, plan.streams_w),
    ]
