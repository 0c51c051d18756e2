"""A plan's three kernels, compiled and launched."""

from __future__ import annotations

import struct
import threading
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from runner.kernels import driver
from runner.kernels.attention8.plan import ATTEND_THREADS, SURVEY_THREADS, TILE, Plan
from runner.kernels.integers import ceil_div

#: tiles.cuh's `Arguments`: four tensors with strides, two buffers, five sizes and the scale.
ARGUMENTS = struct.Struct("16Q 2Q 5I f")


def build(plan: Plan, source: str) -> bytes:
    """The machine code of quantize.cu or attend.cu."""
    folder = Path(__file__).parent
    files = [driver.PTX_WRAPPERS, *sorted(folder.glob("*.cuh"))]
    headers = {file.name: file.read_text("utf-8") for file in files} | {"plan.h": plan.header()}
    return driver.compile_cubin(source, (folder / source).read_text("utf-8"), headers, "sm_90a")


def run(plan: Plan, q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float) -> None:
    """The tensors must be on the current device, with each token's channels aligned in a row."""
    device = q.get_device()
    driver.ensure_context(device)
    _launcher(plan, device).launch(q, k, v, out, scale)


class Launcher:
    """The kernels, loaded on the current device, and the argument that all their launches reuse."""

    def __init__(self, plan: Plan, device: int) -> None:
        self._plan, self._device = plan, device
        self._argument, self._lock = driver.Struct(ARGUMENTS.size), threading.Lock()
        quantizers, shared_bytes = build(plan, "quantize.cu"), plan.shared_bytes
        survey = driver.load_function(quantizers, "attention8_survey", 0)
        quantize = driver.load_function(quantizers, "attention8_quantize", 0)
        attend = driver.load_function(build(plan, "attend.cu"), "attention8_attend", shared_bytes)
        # The survey waits for the inputs, so the others may start early. Each call sets the grids.
        self._launches = (
            driver.Launch(survey, 1, SURVEY_THREADS, 0, self._argument),
            driver.Launch(quantize, 1, plan.quantize_threads, 0, self._argument, overlaps=True),
            driver.Launch(attend, 1, ATTEND_THREADS, shared_bytes, self._argument, overlaps=True),
        )
        self._sms = torch.cuda.get_device_properties(device).multi_processor_count

    def launch(self, q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float) -> None:
        (batch, heads, queries, width), (_, kv_heads, keys, _) = q.shape, k.shape
        tiles = batch * kv_heads * ceil_div(keys, TILE)
        smoothing_bytes = batch * kv_heads * 2 * width * 4
        scratch = q.new_empty(smoothing_bytes + tiles * self._plan.tile_bytes, dtype=torch.uint8)

        tensors = [word for x in (q, k, v, out) for word in (x.data_ptr(), *x.stride()[:3])]
        buffers = scratch.data_ptr(), scratch.data_ptr() + smoothing_bytes
        sizes = batch, heads, kv_heads, queries, keys
        grids = batch * kv_heads, 2 * tiles, min(self._sms, batch * heads * ceil_div(queries, TILE))
        stream = driver.current_stream(self._device)
        with self._lock:
            ARGUMENTS.pack_into(self._argument.words, 0, *tensors, *buffers, *sizes, scale)
            for launch, blocks in zip(self._launches, grids, strict=True):
                launch.config.gridDimX = blocks
                launch(stream)


@cache
def _launcher(plan: Plan, device: int) -> Launcher:
    return Launcher(plan, device)
