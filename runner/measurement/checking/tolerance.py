"""The error that a right call may have: as the case states it, or as its types imply."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch

from runner.measurement.checking.matching import Pair
from runner.measurement.inputs.trees import is_whole
from runner.workload import Case, DefaultTolerance


class Grade(NamedTuple):
    """How precise some arithmetic is."""

    #: Well above what rounding gives a chain of operations, and below one rounding to the next
    #: coarser type.
    tolerance: float
    name: str
    #: The most that the reference's sensitivity to its inputs can raise the tolerance to.
    ceiling: float = 1e-2


FP64, FP32, TF32 = Grade(1e-11, "fp64"), Grade(3e-5, "fp32"), Grade(1.5e-3, "tf32")
FP16, BF16 = Grade(1.5e-3, "fp16"), Grade(1e-2, "bf16", 4e-2)

#: `fp32` is every job's default, which says nothing of a workload that picks its own types.
_OF_PRECISION = {"tf32": TF32, "fp16": FP16, "fp64": FP64, "fp32": FP64, "all": FP64, "bytes": FP64}
_OF_TYPE = {torch.float64: FP64, torch.complex128: FP64, torch.float16: FP16}
_OF_TYPE |= {torch.float32: FP32, torch.complex64: FP32}

#: By an input's type, a relative change that stands for all the roundings of a right call.
NUDGES = {torch.float64: 1e-14, torch.float32: 2e-6, torch.float16: 8e-4, torch.bfloat16: 6e-3}


def grade_of_types(types: Iterable[torch.dtype], at_least: Grade = FP64) -> Grade:
    floats = (dtype for dtype in types if dtype.is_floating_point or dtype.is_complex)
    return max([at_least, *(_OF_TYPE.get(dtype, BF16) for dtype in floats)])


def grade_of_case(precision: str, input_types: set[torch.dtype], device: torch.device) -> Grade:
    grade = _OF_PRECISION.get(precision, BF16)
    if precision != "fp64" and input_types.isdisjoint((torch.float64, torch.complex128)):
        grade = max(grade, FP32)
    if device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
        grade = max(grade, TF32) if torch.float32 in input_types else grade
    return grade_of_types(input_types, grade)


def stated_tolerance(pair: Pair, case: Case, has_floats: bool) -> float | None:
    """None leaves it to the types. `has_floats` says whether any of the case's outputs is one."""
    given = case.tolerance
    if isinstance(given, Mapping):
        own = next((given[key] for key in pair.keys if key in given), None)
    elif isinstance(given, DefaultTolerance) or (is_whole(pair.expected) and has_floats):
        own = None
    else:
        own = given
    return 0.0 if own is None and _is_counted(pair) else own


def _is_counted(pair: Pair) -> bool:
    return is_whole(pair.expected) or (is_whole(pair.got) and not pair.expected.frac().any())
