"""The harder baseline: the fastest of the algorithms that cuBLASLt's heuristic suggests.

torch takes the first. Use it as `+workload.impls.cublas_best=benchmarks.cublaslt:BestHeuristic`,
with one scale per tensor.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_float, c_int, c_int8, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from runner import Call, Case, Findings, Implementation, Problem, Skip
from workloads.fp8_gemm.operands import is_fast
from workloads.fp8_gemm.rivals import fastest

_SUGGESTIONS = 16
_WORKSPACE_BYTES = 32 * 2**20
# From cublasLt.h and library_types.h.
_FP32, _BF16, _E4M3, _COMPUTE_FP32 = 0, 14, 28, 68
_TRANSPOSE_A, _SCALE_OF_A, _FAST_ACCUMULATION, _MOST_WORKSPACE = 3, 17, 25, 1


class _Suggestion(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("rest", c_uint64 * 4))


@cache
def _library() -> ctypes.CDLL:
    """The one that torch has loaded."""
    return ctypes.CDLL(f"libcublasLt.so.{str(torch.version.cuda).partition('.')[0]}")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise Skip(f"cublasLt{name} returned status {status}")


def _create(name: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _call(f"{name}Create", byref(made), *arguments)
    return made


def _set(name: str, target: c_void_p, attribute: int, value: Any) -> None:
    _call(f"{name}SetAttribute", target, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


class _Product:
    """cuBLAS is column-major, so it computes outᵀ = w @ xᵀ."""

    def __init__(self, handle: c_void_p, workspace: Tensor, problem: Problem) -> None:
        m, n, k = problem.shape
        self.handle, self.workspace = handle, workspace
        self.operation = _create("MatmulDesc", _COMPUTE_FP32, _FP32)
        _set("MatmulDesc", self.operation, _TRANSPOSE_A, c_int(1))
        _set("MatmulDesc", self.operation, _FAST_ACCUMULATION, c_int8(is_fast(problem)))
        self.w, self.x, self.out = (
            _create("MatrixLayout", dtype, c_uint64(rows), c_uint64(columns), c_uint64(rows))
            for dtype, rows, columns in ((_E4M3, k, n), (_E4M3, k, m), (_BF16, n, m))
        )

    def suggestions(self, scale: Tensor) -> list[_Suggestion]:
        _set("MatmulDesc", self.operation, _SCALE_OF_A, c_void_p(scale.data_ptr()))
        preference = _create("MatmulPreference")
        _set("MatmulPreference", preference, _MOST_WORKSPACE, c_uint64(_WORKSPACE_BYTES))
        found, count = (_Suggestion * _SUGGESTIONS)(), c_int()
        layouts = self.w, self.x, self.out, self.out
        _call(
            "MatmulAlgoGetHeuristic",
            *(self.handle, self.operation, *layouts, preference, len(found), found, byref(count)),
        )
        return found[: count.value]

    def run(self, suggestion: _Suggestion, x8: Tensor, w8: Tensor, scale: Tensor) -> Tensor:
        out = x8.new_empty((len(x8), len(w8)), dtype=torch.bfloat16)
        w, x, result, scale_at, workspace = (
            c_void_p(tensor.data_ptr()) for tensor in (w8, x8, out, scale, self.workspace)
        )
        _set("MatmulDesc", self.operation, _SCALE_OF_A, scale_at)
        _call(
            "Matmul",
            *(self.handle, self.operation, byref(c_float(1)), w, self.w, x, self.x),
            *(byref(c_float(0)), result, self.out, result, self.out, byref(suggestion)),
            *(workspace, c_size_t(_WORKSPACE_BYTES)),
            c_void_p(torch.cuda.current_stream().cuda_stream),
        )
        return out


class BestHeuristic(Implementation):
    def load(self) -> None:
        self.handle = _create("")
        self.workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        self.winners: dict[Problem, tuple[partial[Tensor], str]] = {}

    def bind(self, problem: Problem, case: Case) -> Call:
        if problem not in self.winners:
            product = _Product(self.handle, self.workspace, problem)
            every = [partial(product.run, found) for found in product.suggestions(case.inputs[2])]
            winner = fastest(every, case.inputs, problem.timing)
            self.winners[problem] = winner, f"heuristic {every.index(winner) + 1} of {len(every)}"
        winner, label = self.winners[problem]
        return Call(partial(winner, *case.inputs), report=lambda: Findings(metrics={"plan": label}))
