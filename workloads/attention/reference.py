"""Attention in fp64, in pieces, and the rule that judges an output by it."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from runner import Findings

#: The most scores held at once, unless one query has more: 512 MiB.
PIECE = 2**26
#: The largest relative error, by what a row computes in. 0.063 is a cosine similarity of 0.998.
TOLERANCES = {"fp16": 2e-3, "bf16": 1e-2, "fp8": 0.063, "int8+fp8": 0.063}
#: One query may be off by this many tolerances. The overall error would hide a wrong tile.
QUERY_SLACK = 5


def reference(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False, scale: float | None = None
) -> Tensor:
    """With `causal`, query i sees keys 0 to i."""
    (_, heads, queries, width), (_, kv_heads, keys, _) = q.shape, k.shape
    group = heads // kv_heads
    queries_at_once = min(max(PIECE // (group * keys), 1), queries)
    heads_at_once = max(PIECE // (group * keys * queries_at_once), 1)
    attend = partial(_attend, scale=width**-0.5 if scale is None else scale)
    if torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v)):
        # The backward pass computes each piece's scores again, instead of keeping all.
        attend = partial(checkpoint, attend, use_reentrant=False, preserve_rng_state=False)

    def attend_heads(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = k.double(), v.double()
        pieces = enumerate(q.double().split(queries_at_once, 2))
        return torch.cat(
            [attend(piece, k, v, i * queries_at_once if causal else None) for i, piece in pieces], 2
        )

    by_kv_head = q.reshape(-1, group, queries, width), k.flatten(0, 1), v.flatten(0, 1)
    parts = zip(*(x.split(heads_at_once) for x in by_kv_head), strict=True)
    return torch.cat([attend_heads(*part) for part in parts]).view(q.shape)


def _attend(q: Tensor, k: Tensor, v: Tensor, first_query: int | None, scale: float) -> Tensor:
    """q is [kv_heads, group, queries, width]. With `first_query`, the mask is causal."""
    queries = q.shape[2]
    if first_query is not None:
        k, v = k[:, : first_query + queries], v[:, : first_query + queries]
    scores = (q * scale).flatten(1, 2) @ k.mT
    if first_query is not None:
        future = q.new_ones(queries, k.shape[1], dtype=torch.bool).triu(first_query + 1)
        scores.masked_fill_(future.repeat(q.shape[1], 1), -math.inf)
    return (scores.softmax(-1) @ v).view(q.shape)


@torch.no_grad()
def judge(output: Any, expected: Tensor, *, dtype: torch.dtype, computes_in: str) -> Findings:
    if not isinstance(output, Tensor):
        return Findings(wrong=f"The output is a {type(output).__name__}, not a tensor.")
    found, wanted = (
        f"{kind} {list(x.shape)} on {x.device}"
        for kind, x in ((output.dtype, output), (dtype, expected))
    )
    if found != wanted:
        return Findings(wrong=f"The output is {found}, not {wanted}.")

    got = output.double()
    distances, sizes = (got - expected).norm(dim=-1), expected.norm(dim=-1)
    error = float(distances.norm() / sizes.norm())
    if not math.isfinite(error):
        return Findings(wrong="Some values are NaN or infinite, or were never written.")
    cosine = float((got * expected).sum() / (got.norm() * sizes.norm()).clamp_min(1e-300))
    worst = float((distances / sizes.maximum(sizes.square().mean().sqrt())).max())

    tolerance, wrong = TOLERANCES[computes_in], ""
    if error > tolerance:
        wrong = f"The error is {error:.2g}; the limit for {computes_in} is {tolerance:g}."
    elif worst > QUERY_SLACK * tolerance:
        wrong = f"Part of the output is wrong or unwritten: a query is off by {worst:.0%}."
    metrics: dict[str, float | str] = {"computes_in": computes_in, "cosine": cosine}
    return Findings(wrong=wrong, error=error, metrics=metrics)
