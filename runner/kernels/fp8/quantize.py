"""Rounds a matrix to e4m3, with the scales that `fp8_gemm` takes."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from runner.kernels import driver
from runner.kernels.arguments import check_matrix, check_scale, common_gpu, on_device
from runner.kernels.fp8.recipe import BLOCK
from runner.kernels.integers import ceil_div
from runner.kernels.macros import header_of
from runner.kernels.operators import needs_operator, register

SOURCE = Path(__file__).with_name("quantize.cu")
#: A block of threads holds a whole row.
LONGEST_ROW = 2**18
_PIECE = 8
_ARGUMENT_BYTES = 40


def quantize_fp8(
    x: Tensor, scaling: str = "tensor", *, scale: Tensor | None = None, weight: bool = False
) -> tuple[Tensor, Tensor]:
    """e4m3 codes and fp32 scales whose product is close to x[M,K], in one kernel.

    `scaling` is `tensor`, `row` or `block`. A block is 1 × 128, or for a `weight` 128 × 128. Each
    scale is its part's largest magnitude / 448. `tensor` may be given a `scale` instead, and then
    clamps what is out of its range.
    """
    if scaling not in ("tensor", "row", "block"):
        raise ValueError(f"scaling is {scaling!r}. Use 'tensor', 'row' or 'block'")
    if scale is not None and scaling != "tensor":
        raise ValueError(f"{scaling} scales are always computed: leave out scale")
    kind = "weight_block" if weight and scaling == "block" else scaling
    if not needs_operator("quantize_fp8", x, scale):
        return _with_own_scales(x, kind) if scale is None else (_with_scale(x, scale), scale)
    if scale is None:
        return torch.ops.runner.quantize_fp8(x, kind)
    return torch.ops.runner.quantize_fp8_with(x, scale), scale


def _with_own_scales(x: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    _check(x)
    if kind == "row" and x.shape[1] > LONGEST_ROW:
        raise ValueError(f"a row may have {LONGEST_ROW} values, and has {x.shape[1]}: use blocks")
    device = common_gpu(x=x).index
    codes, scales = _outputs(x, kind)
    if not len(x):
        return codes, scales.fill_(1)
    _launch(kind, x, codes, scales, device)
    return codes, scales


def _with_scale(x: Tensor, scale: Tensor) -> Tensor:
    _check(x)
    check_scale(scale)
    device, codes = common_gpu(x=x, scale=scale).index, _codes(x)
    if len(x):
        _launch("given_scale", x, codes, scale, device)
    return codes


def _check(x: Tensor) -> None:
    check_matrix("x", x, torch.bfloat16, torch.float16, torch.float32, may_lack_rows=True)
    if x.shape[1] % _PIECE == 0 and x.data_ptr() % 16:
        raise ValueError("x must start at a multiple of 16 bytes: use x.clone()")


def _codes(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape, dtype=torch.float8_e4m3fn)


def _outputs(x: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    m, steps = x.shape[0], (x.shape[1] + BLOCK - 1) // BLOCK
    if kind == "block":
        # Column-major, with each column at a multiple of 16 bytes: the GEMM's fastest layout.
        strides = 1, (m + 3) // 4 * 4
        return _codes(x), x.new_empty_strided((m, steps), strides, dtype=torch.float32)
    shape = {"tensor": (), "row": (m, 1)}.get(kind, ((m + BLOCK - 1) // BLOCK, steps))
    return _codes(x), x.new_empty(shape, dtype=torch.float32)


@dataclass(frozen=True)
class Variant:
    """What is fixed when quantize.cu is compiled. M is not."""

    kind: str
    dtype: torch.dtype
    k: int

    @property
    def threads(self) -> int:
        if self.kind != "row":
            return 256
        wanted = ceil_div(self.k, 4 * _PIECE)
        return min(max(1 << (wanted - 1).bit_length(), 32), 512)

    @property
    def pieces(self) -> int:
        """Per thread."""
        if self.kind == "row":
            return ceil_div(self.k, self.threads * _PIECE)
        return 8 if self.kind == "weight_block" else 4

    def blocks(self, m: int) -> int:
        if self.kind == "row":
            return m
        values = self.threads * self.pieces * _PIECE
        if self.kind.endswith("block"):
            return ceil_div(m, values // BLOCK) * ceil_div(self.k, BLOCK)
        return ceil_div(m * self.k, values)

    def build(self, architecture: str) -> bytes:
        macros = {
            "KERNEL": self.kind,
            "TYPE": str(self.dtype).removeprefix("torch."),
            "K": f"{self.k}u",
            "ALIGNED": int(self.k % _PIECE == 0),
            "THREADS": f"{self.threads}u",
            "PIECES": f"{self.pieces}u",
        }
        header = header_of(macros)
        source = SOURCE.read_text("utf-8")
        return driver.compile_cubin(SOURCE.name, source, {"variant.h": header}, architecture)


class _Launcher:
    def __init__(self, variant: Variant, device: int) -> None:
        card = torch.cuda.get_device_properties(device)
        if (card.major, card.minor) < (8, 9):
            found = f"cuda:{device} is sm_{card.major}{card.minor}"
            raise ValueError(f"quantize_fp8 needs sm_89 or newer; {found}")
        cubin = variant.build(f"sm_{card.major}{card.minor}")
        function = driver.load_function(cubin, "quantize_fp8", 0)
        self._variant, self._cooperates = variant, variant.kind == "tensor"
        self._resident = card.multi_processor_count * driver.blocks_per_sm(
            function, variant.threads
        )
        self._argument, self._lock = driver.Struct(_ARGUMENT_BYTES), threading.Lock()
        self._launch = driver.Launch(
            function, 1, variant.threads, 0, self._argument, cooperates=self._cooperates
        )

    def __call__(self, x: Tensor, codes: Tensor, scales: Tensor, stream: int) -> None:
        m, maxima = x.shape[0], scales
        blocks = self._variant.blocks(m)
        if self._cooperates:
            blocks = min(blocks, self._resident)
            maxima = scales.new_empty(blocks)
        with self._lock:
            self._argument.words[:] = [*(t.data_ptr() for t in (x, codes, scales, maxima)), m]
            self._launch.config.gridDimX = blocks
            self._launch(stream)


@cache
def _launcher(kind: str, dtype: torch.dtype, k: int, device: int) -> _Launcher:
    return _Launcher(Variant(kind, dtype, k), device)


def _launch(kind: str, x: Tensor, codes: Tensor, scales: Tensor, device: int) -> None:
    with on_device(device):
        driver.ensure_context(device)
        _launcher(kind, x.dtype, x.shape[1], device)(
            x, codes, scales, driver.current_stream(device)
        )


register("quantize_fp8(Tensor x, str kind) -> (Tensor, Tensor)", _with_own_scales, _outputs)
register("quantize_fp8_with(Tensor x, Tensor scale) -> Tensor", _with_scale, _codes)
