"""A small row among large ones, whose loss no error relative to the whole would show."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from runner.measurement.checking.accuracy import LOCAL_SLACK, Distance, row_norms
from runner.measurement.checking.matching import Pair

_LOST = 0.25
#: A shorter row can be small by chance.
_SHORTEST_ROW = 8
_OVER_PEERS = 4
_ROUNDINGS = 16


def may_have_lost_a_row(pair: Pair, found: Distance, tolerance: float) -> bool:
    has_rows = pair.got.dim() > 1 and pair.got.shape[-1] >= _SHORTEST_ROW
    is_off = found.worst_row > max(_LOST, LOCAL_SLACK * tolerance)
    return has_rows and is_off and pair.got.is_floating_point()


def lost_row(pair: Pair, tolerance: float, peers: Iterable[Tensor], may_cancel: bool) -> str:
    """`peers` are other right answers, and show which rows are only rounding.

    With `may_cancel`, a row may also be the difference of large terms that no input shows.
    """
    expected, kind = pair.expected.to(pair.got.device), torch.finfo(pair.got.dtype)
    sizes, apart = row_norms(expected), row_norms(pair.got, expected)
    typical = float(sizes.norm()) / math.sqrt(len(sizes))
    underflow = _ROUNDINGS * kind.tiny * math.sqrt(pair.got.shape[-1])
    lost = (apart > max(_LOST, LOCAL_SLACK * tolerance) * sizes) & (sizes > underflow)
    if may_cancel:
        lost &= apart > _ROUNDINGS * kind.eps * typical
    for peer in peers if lost.any() else ():
        lost &= apart > _OVER_PEERS * row_norms(peer, expected).to(apart.device)
    if not lost.any():
        return ""
    row = int(lost.nonzero()[0])
    return (
        f"Row {row} is off by {float(apart[row] / sizes[row]):.0%}, which the larger rows hide "
        "from the overall error."
    )
