"""The implementations. Each gets its scales in the layout that it prefers, outside the time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from runner import Call, Case, Findings, Implementation, Problem, Skip, measure
from runner.kernels.fp8.recipe import Recipe, Scaling
from runner.kernels.fp8.tuning import Gemm, tune

from ..common.cards import is_hopper, is_nvidia, refuse_rocm
from .operands import is_fast

Function = TypeVar("Function", bound=Callable[..., object])

#: Of a short list, so many are tried under load, each for so many seconds. The clock swings for
#: the first quarter of a second under the power cap, and the median must outlast that.
_FINALISTS, _LOAD_S = 3, 0.5


def library_of(scaling: Scaling, device: torch.device) -> str:
    """What torch's scaled matmul calls on this GPU."""
    if not is_nvidia(device):
        return "torch"
    has_row_scales = is_hopper(device) and _has_new_cublas()
    return "cutlass" if scaling is Scaling.ROW and not has_row_scales else "cublas"


def _has_new_cublas() -> bool:
    return tuple(map(int, (torch.version.cuda or "0").split("."))) >= (12, 9)


class ScaledMm(Implementation):
    """torch's scaled matmul."""

    def __init__(self, scaling: Scaling) -> None:
        self.scaling = scaling

    def bind(self, problem: Problem, case: Case) -> Call:
        x8, w8, *scales = case.inputs
        self._require(problem, x8.device)
        if self.scaling is Scaling.BLOCK:
            return Call(_with_block_scales(*case.inputs))
        columns, x_scales, fast = w8.t(), scales[0], is_fast(problem)
        w_scales = scales[1].t() if self.scaling is Scaling.ROW else torch.ones_like(x_scales)
        return Call(
            lambda: torch._scaled_mm(
                x8, columns, x_scales, w_scales, out_dtype=torch.bfloat16, use_fast_accum=fast
            )
        )

    def _require(self, problem: Problem, device: torch.device) -> None:
        require_fp8_tensor_cores(device)
        m, n, k = problem.shape
        if n % 16 or k % 16:
            raise Skip(f"cuBLAS needs N and K in multiples of 16; got N={n}, K={k}")
        if self.scaling is not Scaling.BLOCK:
            return
        if m % 4:
            raise Skip(f"cuBLAS needs M in multiples of 4 for block scales; got M={m}")
        if torch.cuda.get_device_capability(device)[0] != 9:
            raise Skip("cuBLAS takes these block scales on Hopper only")
        if not _has_new_cublas():
            raise Skip(f"cuBLAS has block scales from CUDA 12.9; torch has {torch.version.cuda}")


def _with_block_scales(
    x8: Tensor, w8: Tensor, x_scales: Tensor, w_scales: Tensor
) -> Callable[[], Tensor]:
    """`torch._scaled_mm` would refuse the padding that cuBLAS needs."""
    kinds, padding = torch.nn.functional.ScalingType, -w_scales.shape[1] % 4
    return partial(
        torch.nn.functional.scaled_mm,
        *(x8, w8.t(), column_major(x_scales), kinds.BlockWise1x128),
        *(pad(w_scales, (0, padding)).t(), kinds.BlockWise128x128),
        output_dtype=torch.bfloat16,
    )


class DeepGemm(Implementation):
    """DeepSeek's library, which has block scales only."""

    def bind(self, problem: Problem, case: Case) -> Call:
        x8, w8, x_scales, w_scales = case.inputs
        require_fp8_tensor_cores(x8.device)
        m, n, k = problem.shape
        if torch.cuda.get_device_capability(x8.device)[0] != 9:
            raise Skip("DeepGEMM takes scales that are no powers of two on Hopper only")
        if n % 8 or k % 16:
            raise Skip(f"DeepGEMM needs N in multiples of 8 and K of 16; got N={n}, K={k}")
        gemm = import_module("deep_gemm").fp8_gemm_nt
        x = x8, column_major(x_scales)

        def run() -> Tensor:
            out = x8.new_empty((m, n), dtype=torch.bfloat16)
            gemm(x, (w8, w_scales), out, compiled_dims="nk")
            return out

        return Call(run)


class Ours(Implementation):
    """The project's own kernel."""

    def __init__(self, scaling: Scaling, portable: bool) -> None:
        self.scaling, self.portable = scaling, portable
        self._kernels: dict[Problem, tuple[Gemm, bool]] = {}

    def bind(self, problem: Problem, case: Case) -> Call:
        inputs = list(case.inputs)
        if self.scaling is Scaling.BLOCK:
            inputs[2] = column_major(inputs[2])
        if problem not in self._kernels:
            kernel = self._choose(problem, inputs)
            self._kernels[problem] = kernel, kernel.upcasts()
        kernel, is_emulated = self._kernels[problem]
        return Call(
            partial(kernel, *inputs),
            emulated=is_emulated,
            expect={kernel.name: 1},
            report=lambda: Findings(metrics={"plan": kernel.label}),
        )

    def _choose(self, problem: Problem, inputs: Sequence[Tensor]) -> Gemm:
        device, timing = inputs[0].device, problem.timing
        require_fp8_tensor_cores(device)
        recipe = Recipe(self.scaling, is_fast(problem))
        race = partial(fastest, inputs=inputs, timing=timing)
        try:
            kernel = tune(
                problem.shape, device, recipe, race, timing=timing, portable=self.portable
            )
            kernel.build()  # A remembered choice would meet a missing package only when it runs.
        except ModuleNotFoundError as error:
            package = "triton" if error.name == "triton" else "cuda-bindings"
            raise Skip(f"{error}: pip install {package}") from error
        return kernel


def fastest(functions: Sequence[Function], inputs: Sequence[Tensor], timing: str) -> Function:
    """As the job will time them. Under the power cap, the one that wastes least energy wins."""

    def in_bursts(function: Function) -> float:
        cache = "cold" if timing == "cold" else "warm"
        return measure(function, *inputs, iterations="quick", cache=cache).median_s

    def under_load(function: Function) -> float:
        return measure(function, *inputs, iterations="sustained", seconds=_LOAD_S).median_s

    leaders = sorted(functions, key=in_bursts)[:_FINALISTS]
    return min(leaders, key=under_load) if timing == "sustained" else leaders[0]


def column_major(matrix: Tensor) -> Tensor:
    """With each column at a multiple of 16 bytes, as `quantize_fp8` makes block scales."""
    rows = len(matrix)
    return matrix.new_empty_strided(matrix.shape, (1, rows + -rows % 4)).copy_(matrix)


def require_fp8_tensor_cores(device: torch.device) -> None:
    if device.type != "cuda":
        raise Skip("needs a CUDA GPU with FP8 tensor cores; this is a CPU")
    refuse_rocm("this e4m3 GEMM", device)
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < (8, 9):
        raise Skip(f"needs FP8 tensor cores (sm_89 or newer); this GPU is sm_{major}{minor}")
