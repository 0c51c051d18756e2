"""How far one tensor is from its reference."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.measurement.inputs.trees import bits, dense_tensors, is_float, is_whole
from runner.workload import Findings

#: One value may be off by this many tolerances, relative to its size plus its row's RMS.
#: The overall error alone would let one wrong tile of a large output pass.
LOCAL_SLACK = 10
_CHUNK = 2**24


class Limit(NamedTuple):
    tolerance: float
    #: Errors are relative to the reference's RMS, or to this where that is smaller.
    least_rms: float = 0.0
    #: How far one value may be off, if that is more than `LOCAL_SLACK` tolerances.
    local: float = 0.0


class Distance(NamedTuple):
    #: ‖output − reference‖ / ‖reference‖
    error: float = 0.0
    #: Of one value, relative to its size plus its row's RMS, or the whole reference's.
    worst_value: float = 0.0
    #: Of one row, relative to that row alone.
    worst_row: float = 0.0
    #: The values that are NaN or infinite where the reference's aren't.
    not_finite: int = 0


def check_finite(output: Any, inputs: Any) -> Findings:
    """Where nothing says what is right. Minus infinity marks what a mask hides."""
    count = count_not_finite(output, but=-math.inf)
    if not count or count_not_finite(inputs, but=-math.inf):
        return Findings()
    return Findings(wrong=f"{_not_finite(count)} If that is right, give the case a `reference`.")


def count_not_finite(output: Any, but: float = 0.0) -> int:
    floats = (t.half() if t.itemsize == 1 else t for t in dense_tensors(output) if is_float(t))
    return sum(int((~t.isfinite() & (t != but)).sum()) for t in floats)


def rms(tensor: Tensor) -> float:
    """Of the finite values."""
    return float(row_norms(tensor).norm()) / math.sqrt(tensor.numel())


def row_norms(tensor: Tensor, less: Tensor | None = None) -> Tensor:
    """Of its finite values, or of their differences from those of `less`."""
    chunks = (chunk.double() for chunk in _chunks(tensor))
    if less is not None:
        chunks = (a - b.to(a) for a, b in zip(chunks, _chunks(less), strict=True))
    return torch.cat([chunk.nan_to_num(0, 0, 0).norm(dim=1) for chunk in chunks])


def unlike(output: Tensor, reference: Tensor) -> str:
    """Why their values can't be compared."""
    if output.shape != reference.shape:
        return f"The shape is {list(output.shape)}, not {list(reference.shape)}."
    if output.device != reference.device and reference.device.type != "cpu":
        return f"The output is on {output.device}, not {reference.device}."
    if output.is_complex() != reference.is_complex():
        return f"The type is {output.dtype}, and the reference's is {reference.dtype}."
    return ""


def compare(output: Tensor, reference: Tensor, limit: Limit) -> Findings:
    if fault := unlike(output, reference):
        return Findings(wrong=fault)
    return judged(distance(output, reference, limit.least_rms), output, reference, limit)


@torch.no_grad()
def distance(output: Tensor, reference: Tensor, least_rms: float = 0.0) -> Distance:
    output, reference = output.to_dense(), reference.to_dense().to(output.device)
    if not output.numel() or (output.dtype == reference.dtype and _same_bits(output, reference)):
        return Distance()
    apart = size = worst_value = worst_row = 0.0
    not_finite = 0
    for got, expected in zip(_chunks(output), _chunks(reference), strict=True):
        sums = _distances(got.double(), expected.double(), least_rms)
        if not math.isfinite(sums[0] + sums[1]):
            got, expected, count = _finite_parts(got, expected)
            sums, not_finite = _distances(got, expected, least_rms), not_finite + count
        apart, size = math.hypot(apart, sums[0]), math.hypot(size, sums[1])
        worst_value, worst_row = max(worst_value, sums[2]), max(worst_row, sums[3])
    error = apart / (max(size, least_rms * math.sqrt(output.numel())) or 1)
    return Distance(error, worst_value, worst_row, not_finite)


def judged(found: Distance, output: Tensor, reference: Tensor, limit: Limit) -> Findings:
    if found.not_finite:
        return Findings(wrong=_not_finite(found.not_finite))
    wrong = ""
    if not limit.tolerance and is_whole(output):
        # Counted apart, as fp64 can't tell large integers from their neighbours.
        wide = torch.float64 if reference.is_floating_point() else torch.int64
        ours, theirs = output.to_dense(), reference.to_dense().to(output.device)
        if ours.dtype != theirs.dtype:
            ours, theirs = ours.to(wide), theirs.to(wide)
        if count := 0 if torch.equal(ours, theirs) else int((ours != theirs).sum()):
            wrong = f"{count:,} of {output.numel():,} values differ, and must be exact."
    elif found.error > limit.tolerance:
        wrong = f"The error is {found.error:.2g}; the limit is {limit.tolerance:.3g}."
    elif found.worst_value > max(LOCAL_SLACK * limit.tolerance, limit.local):
        off = f"{100 * found.worst_value:.3g}%"
        wrong = f"Part of the output is wrong or unwritten: a value is off by {off}."
    return Findings(error=found.error, wrong=wrong)


def _same_bits(one: Tensor, other: Tensor) -> bool:
    return torch.equal(*(bits(each.resolve_conj().resolve_neg()) for each in (one, other)))


def _distances(got: Tensor, expected: Tensor, least_rms: float) -> list[float]:
    """‖got − expected‖, ‖expected‖, the worst value and the worst row, for one wait."""
    apart = (got - expected).abs_()
    row_sizes = torch.linalg.vector_norm(expected, dim=1, keepdim=True)
    rows_apart = torch.linalg.vector_norm(apart, dim=1, keepdim=True)
    size, total = torch.linalg.vector_norm(row_sizes), torch.linalg.vector_norm(rows_apart)
    floor = (size / math.sqrt(expected.numel())).clamp_min_(max(least_rms, 1e-300))
    scale = expected.abs().add_((row_sizes / math.sqrt(expected.shape[1])).maximum(floor))
    worst_row = (rows_apart / row_sizes).nan_to_num_(0, 0).max()
    return torch.stack([total, size, apart.div_(scale).max(), worst_row]).tolist()


def _not_finite(count: int) -> str:
    return f"{count:,} values are NaN or infinite, or were never written."


def _chunks(tensor: Tensor) -> list[Tensor]:
    """Blocks of whole rows, small enough to be widened to fp64."""
    tensor = tensor.detach().to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(torch.atleast_1d(tensor).resolve_conj()).flatten(-2)
    rows = tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)
    if rows.numel() <= _CHUNK:
        return [rows]
    blocks = rows.split(max(_CHUNK // rows.shape[1], 1))
    return [chunk for block in blocks for chunk in block.split(_CHUNK, dim=1)]


def _finite_parts(got: Tensor, expected: Tensor) -> tuple[Tensor, Tensor, int]:
    """Both in fp64, less the NaNs and infinities that they share, and the count of the others."""
    got, expected = got.double(), expected.double()
    special = ~(got.isfinite() & expected.isfinite())
    shared = (got == expected) | (got.isnan() & expected.isnan())
    count = int((special & ~shared).sum())
    return got.masked_fill(special, 0), expected.masked_fill(special, 0), count
