"""How far a model's outputs are from others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

_POSITIONS_AT_ONCE = 256


class Gap(NamedTuple):
    """Between logits, each less its position's mean. Unlike KL, it holds for flat ones too."""

    #: ‖got − expected‖ / ‖expected‖, over all positions and at the worst one.
    error: float
    worst: float
    positions: int = 1
    kl: float = 0.0
    top1_pct: float = 100.0


@torch.no_grad()
def logits_gap(got: Sequence[Tensor], expected: Sequence[Tensor]) -> Gap:
    figures = []
    for ours, theirs in zip(got, expected, strict=True):
        if not isinstance(ours, Tensor) or ours.shape != theirs.shape:
            return Gap(math.inf, math.inf)
        chunks = (t.reshape(-1, t.shape[-1]).split(_POSITIONS_AT_ONCE) for t in (ours, theirs))
        figures += [_by_position(a, b) for a, b in zip(*chunks, strict=True)]
    apart, size, kl, agrees = torch.cat(figures, 1).cpu().double()
    errors = apart.norm() / size.norm(), (apart / size.clamp(min=size.median())).max()
    error, worst = (float(each.nan_to_num(math.inf, math.inf)) for each in errors)
    return Gap(error, worst, len(apart), max(float(kl.mean()), 0.0), 100 * float(agrees.mean()))


def _by_position(got: Tensor, expected: Tensor) -> Tensor:
    # A model may rule tokens out with -inf.
    is_out = expected.isinf() & (got == expected)
    wide = torch.float64 if got.itemsize >= 4 else torch.float32
    got, expected = (t.to(wide).masked_fill(is_out, 0) for t in (got, expected))
    if got.shape[1] > 2:  # Fewer are scores in their own right.
        got, expected = (t - t.mean(1, keepdim=True) for t in (got, expected))
    ours, theirs = got.log_softmax(1), expected.log_softmax(1)
    kl = (theirs.exp() * (theirs - ours)).sum(1)
    agrees = got.argmax(1) == expected.argmax(1)
    return torch.stack([(got - expected).norm(dim=1), expected.norm(dim=1), kl, agrees]).float()


@torch.no_grad()
def plain_gap(got: Any, expected: Any) -> Gap:
    """That of the tensor which is furthest off."""
    ours, theirs = (
        [t for t in tree_leaves(each) if torch.is_tensor(t)] for each in (got, expected)
    )
    if [t.shape for t in ours] != [t.shape for t in theirs]:
        return Gap(math.inf, math.inf)
    errors = [
        float(((a.double() - b.double()).norm() / b.double().norm()).nan_to_num(math.inf))
        for a, b in zip(ours, theirs, strict=True)
        if b.is_floating_point() and b.any()
    ]
    return Gap(error := max(errors, default=0.0), error)


@torch.no_grad()
def perplexity(logits: Tensor, tokens: Tensor) -> float:
    losses = (
        torch.nn.functional.cross_entropy(own[:-1].float(), text[1:])
        for own, text in zip(logits, tokens, strict=True)
    )
    return math.exp(min(sum(map(float, losses)) / len(tokens), 700))
