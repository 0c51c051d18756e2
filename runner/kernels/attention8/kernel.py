"""A plan's three kernels, compiled and launched."""

from __future__ import annotations

import ctypes
import struct
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from runner.kernels import driver
from runner.kernels.attention8.plan import ATTEND_THREADS, SURVEY_THREADS, TILE, Plan, ceil_div

#: tiles.cuh's `Arguments`: four tensors with strides, three buffers, five sizes and the scale.
ARGUMENTS = struct.Struct("16Q 3Q 5I f")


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
    """The kernels, loaded on the current device."""

    def __init__(self, plan: Plan, device: int) -> None:
        self._plan = plan
        quantizers = build(plan, "quantize.cu")
        self._survey = driver.load_function(quantizers, "attention8_survey", 0)
        self._quantize = driver.load_function(quantizers, "attention8_quantize", 0)
        self._attend = driver.load_function(
            build(plan, "attend.cu"), "attention8_attend", plan.shared_bytes
        )
        self._clusters = torch.cuda.get_device_properties(device).multi_processor_count
        if plan.cluster > 1:
            self._clusters = driver.resident_clusters(
                self._attend, plan.cluster, ATTEND_THREADS, plan.shared_bytes
            )

    def launch(self, q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float) -> None:
        plan = self._plan
        (batch, heads, queries, _), (_, kv_heads, keys, _) = q.shape, k.shape
        query_tiles = batch * heads * ceil_div(queries, TILE)
        key_tiles = batch * kv_heads * ceil_div(keys, TILE)
        smoothing_bytes = batch * kv_heads * 2 * plan.width * 4
        key_tiles_at = smoothing_bytes + query_tiles * plan.query_tile_bytes
        scratch = q.new_empty(key_tiles_at + key_tiles * plan.key_tile_bytes, dtype=torch.uint8)

        tensors = [word for x in (q, k, v, out) for word in (x.data_ptr(), *x.stride()[:3])]
        buffers = [scratch.data_ptr() + offset for offset in (0, smoothing_bytes, key_tiles_at)]
        packed = ARGUMENTS.pack(*tensors, *buffers, batch, heads, kv_heads, queries, keys, scale)
        argument = driver.Struct(ARGUMENTS.size)
        ctypes.memmove(argument.address, packed, ARGUMENTS.size)

        stream = torch.cuda.current_stream().cuda_stream
        clusters = min(self._clusters, batch * heads * ceil_div(queries, TILE * plan.cluster))
        for function, blocks, threads, shared_bytes in (
            (self._survey, batch * kv_heads, SURVEY_THREADS, 0),
            (self._quantize, query_tiles + 2 * key_tiles, plan.quantize_threads, 0),
            (self._attend, clusters * plan.cluster, ATTEND_THREADS, plan.shared_bytes),
        ):
            driver.launch(function, blocks, threads, shared_bytes, stream, argument)


@cache
def _launcher(plan: Plan, device: int) -> Launcher:
    return Launcher(plan, device)
