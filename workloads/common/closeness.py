"""Judges outputs value by value, as the public problem sets do.

The runner's own rule is a norm over the whole output. It passes some answers that a suite fails,
and fails some that it passes, so a score under it would not be that suite's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from runner import Findings

_CHUNK = 2**24


@dataclass(frozen=True)
class Rule:
    #: Which values are close enough, from the output's and the reference's.
    close: Callable[[Tensor, Tensor], Tensor]
    #: The same in words, for a row's reason.
    limit: str
    matched_ratio: float = 1.0
    #: No value may be further off, whatever the ratio.
    cap: float = math.inf
    #: The infinities that an output may share with the reference.
    infinities: tuple[float, ...] = ()
    #: Whether an output of all zeros is wrong unless the reference's is too.
    refuses_zeros: bool = False


@dataclass
class _Tally:
    count: int = 0
    misses: int = 0
    #: Of an output that is all zeros.
    misses_of_zeros: int = 0
    not_finite: int = 0
    worst: float = 0.0
    distance: float = 0.0
    size: float = 0.0
    largest: float = 0.0
    has_values: bool = False


def updated_by(reference: Callable[..., Any], inputs: Sequence[Any]) -> tuple[int, ...]:
    """The positions of the inputs that the reference writes to. No suite's format says."""
    copies = [value.clone() if isinstance(value, Tensor) else value for value in inputs]
    versions = {i: value._version for i, value in enumerate(copies) if isinstance(value, Tensor)}
    with torch.no_grad():
        reference(*copies)
    return tuple(i for i, version in versions.items() if copies[i]._version != version)


def compare(outputs: Mapping[str, Any], expected: Mapping[str, Tensor], rule: Rule) -> Findings:
    """Both are by the name that a reason calls them."""
    tallies, faults = [], []
    for name, reference in expected.items():
        if fault := _unlike(outputs.get(name), reference):
            return Findings(wrong=f"{name} {fault}.")
        tallies.append(_tally(outputs[name], reference, rule))
        if fault := _fault(tallies[-1], rule):
            faults.append(f"{name}{fault}.")
    metrics = {
        "max_abs_error": max((tally.worst for tally in tallies), default=0.0),
        "zeros_pass": all(_zeros_pass(tally, rule) for tally in tallies),
    }
    if rule.matched_ratio < 1:
        metrics["matched_ratio"] = min((_matched(t.misses, t) for t in tallies), default=1)
    error = max((tally.distance / (tally.size or 1) for tally in tallies), default=0.0)
    return Findings(wrong=" ".join(faults[:1]), error=error, metrics=metrics)


def _unlike(output: Any, reference: Tensor) -> str:
    if not isinstance(output, Tensor):
        return "is missing" if output is None else f"is a {type(output).__name__}, not a tensor"
    if output.shape != reference.shape:
        return f"has the shape {list(output.shape)}, not {list(reference.shape)}"
    if output.dtype != reference.dtype:
        return f"has the type {output.dtype}, not {reference.dtype}"
    if output.device != reference.device:
        return f"is on {output.device}, not {reference.device}"
    return ""


@torch.no_grad()
def _tally(output: Tensor, reference: Tensor, rule: Rule) -> _Tally:
    tally = _Tally(count=output.numel())
    if not tally.count:
        return tally
    # In chunks, as some outputs take a good part of the device's memory.
    chunks = (tensor.reshape(-1).split(_CHUNK) for tensor in (output, reference))
    for got, expected in zip(*chunks, strict=True):
        allowed = (values := got.double()).isfinite()
        wanted = expected.double()
        for infinity in rule.infinities:
            allowed |= (values == infinity) & (wanted == infinity)
        distance = (values - wanted).nan_to_num_(0, 0, 0).abs_()
        wanted = wanted.nan_to_num(0, 0, 0).abs_()
        figures = [
            (~rule.close(got, expected)).sum(),
            (~rule.close(torch.zeros_like(got), expected)).sum(),
            (~allowed).sum(),
            *(distance.max(), distance.norm(), wanted.max(), wanted.norm(), values.any()),
        ]
        misses, of_zeros, not_finite, worst, norm, largest, size, has_values = torch.stack(
            [figure.double() for figure in figures]
        ).tolist()
        tally.misses += int(misses)
        tally.misses_of_zeros += int(of_zeros)
        tally.not_finite += int(not_finite)
        tally.worst, tally.largest = max(tally.worst, worst), max(tally.largest, largest)
        tally.distance, tally.size = math.hypot(tally.distance, norm), math.hypot(tally.size, size)
        tally.has_values |= bool(has_values)
    return tally


def _matched(misses: int, tally: _Tally) -> float:
    return 1 - misses / (tally.count or 1)


def _fault(tally: _Tally, rule: Rule) -> str:
    if tally.not_finite:
        return f": {tally.not_finite:,} values are NaN or infinite, or were never written"
    if rule.refuses_zeros and tally.size and not tally.has_values:
        return " is all zeros, and the reference's isn't"
    if _matched(tally.misses, tally) < rule.matched_ratio:
        allowed = (
            f"; {100 * (1 - rule.matched_ratio):.3g}% may be" if rule.matched_ratio < 1 else ""
        )
        counts = f"{tally.misses:,} of {tally.count:,} values"
        return f": {counts} are outside {rule.limit}, by up to {tally.worst:.2g}{allowed}"
    if tally.worst > rule.cap:
        return f": a value is off by {tally.worst:.2g}, and the cap is {rule.cap:g}"
    return ""


def _zeros_pass(tally: _Tally, rule: Rule) -> bool:
    if (rule.refuses_zeros and tally.size) or tally.largest > rule.cap:
        return False
    return _matched(tally.misses_of_zeros, tally) >= rule.matched_ratio
