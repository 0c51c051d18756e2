"""Judges an output against its reference."""

from __future__ import annotations

import math
from typing import Any

import torch

from runner.measurement.tensors import tensors_in
from runner.workload import Findings

#: One value may be off by this many tolerances, relative to its size plus its row's RMS.
#: The overall error alone would let one wrong tile of a large output pass.
_LOCAL_SLACK = 10
_CHUNK = 2**24


def compare(output: Any, reference: Any, tolerance: float, dtype: torch.dtype | None) -> Findings:
    outputs, references = list(tensors_in(output)), list(tensors_in(reference))
    if not references:
        raise TypeError("The workload's reference returned no tensor.")
    if len(outputs) != len(references):
        return Findings(
            wrong=f"Returned {type(output).__name__} with {len(outputs)} tensors, "
            f"not {len(references)}."
        )
    found = [_compare(*pair, tolerance, dtype) for pair in zip(outputs, references, strict=True)]
    return max(found, key=lambda findings: (bool(findings.wrong), findings.error or 0))


def check_finite(output: Any) -> Findings:
    floats = (tensor for tensor in tensors_in(output) if tensor.is_floating_point())
    count = sum(int((~tensor.detach().double().isfinite()).sum()) for tensor in floats)
    return Findings(wrong=_not_finite(count) if count else "")


def _not_finite(count: int) -> str:
    return f"{count:,} values are NaN or infinite, or were never written."


@torch.no_grad()
def _compare(
    output: torch.Tensor, reference: torch.Tensor, tolerance: float, dtype: torch.dtype | None
) -> Findings:
    if output.shape != reference.shape:
        return Findings(wrong=f"The shape is {list(output.shape)}, not {list(reference.shape)}.")
    if dtype is not None and output.dtype != dtype:
        return Findings(wrong=f"The type is {output.dtype}, not {dtype}.")
    if output.device != reference.device and reference.device.type != "cpu":
        return Findings(wrong=f"The output is on {output.device}, not {reference.device}.")
    reference = reference.to(output.device)
    if not output.numel() or (output.dtype == reference.dtype and torch.equal(output, reference)):
        return Findings(error=0.0)

    chunks = list(zip(_chunks(output), _chunks(reference), strict=True))
    squared_error = squared_size = worst = 0.0
    for got, expected in chunks:
        got, expected, not_finite = _finite_parts(got, expected)
        if not_finite:
            return Findings(wrong=_not_finite(sum(_finite_parts(*pair)[2] for pair in chunks)))
        distance = (got - expected).abs()
        row_sizes = torch.linalg.vector_norm(expected, dim=1, keepdim=True)
        size = float(torch.linalg.vector_norm(row_sizes))
        squared_size += size**2
        squared_error += float(torch.linalg.vector_norm(distance)) ** 2
        floor = max(size / math.sqrt(expected.numel()), 1e-300)
        scale = expected.abs() + (row_sizes / math.sqrt(expected.shape[1])).clamp_min(floor)
        worst = max(worst, float((distance / scale).max()))
    error = math.sqrt(squared_error / squared_size if squared_size else squared_error)
    if error > tolerance:
        return Findings(error=error, wrong=f"The error is {error:.2g}; the limit is {tolerance:g}.")
    if worst > _LOCAL_SLACK * tolerance:
        wrong = f"Part of the output is wrong or unwritten: a value is off by {worst:.0%}."
        return Findings(error=error, wrong=wrong)
    return Findings(error=error)


def _chunks(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Blocks of whole rows, small enough to be widened to fp64."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor).flatten(-2)
    rows = tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)
    blocks = rows.split(max(_CHUNK // rows.shape[1], 1))
    return [chunk for block in blocks for chunk in block.split(_CHUNK, dim=1)]


def _finite_parts(
    got: torch.Tensor, expected: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, int]:
    """Both in fp64, less the NaNs and infinities that they share, and the count of the others."""
    got, expected = got.double(), expected.double()
    if math.isfinite(float(torch.linalg.vector_norm(got) + torch.linalg.vector_norm(expected))):
        return got, expected, 0
    special = ~(got.isfinite() & expected.isfinite())
    shared = (got == expected) | (got.isnan() & expected.isnan())
    count = int((special & ~shared).sum())
    return got.masked_fill(special, 0), expected.masked_fill(special, 0), count
