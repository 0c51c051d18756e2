"""What the FP8 GEMMs share: a product for CPUs, and inputs that show how sums are kept."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

#: Precise accumulation moves its sums to fp32 after this many values of K.
_PROMOTED_EVERY = 128
_SMALL, _LARGE = 0.25, 64.0
#: More would cost fp32 itself the small products, in some orders of summing.
_MOST_GROUPS = 64


def widened_product(a8: Tensor, b8: Tensor) -> Tensor:
    """a8 @ b8 in fp32. On some Xeons `torch._scaled_mm` takes a path 300 times as slow."""
    return a8.float() @ b8.float()


def accumulation_probes(k: int, w_is_transposed: bool = False) -> dict[str, Any]:
    """For `Case.probes`, with x8[M,K] and w8[N,K] as the first inputs.

    On random values, fast accumulation errs less than rounding the output does, until K is in the
    thousands. So here a small product comes first, and later two large ones that cancel. Tensor
    cores keep about 14 bits of a sum, and lose the small one unless it has moved to fp32 by then.
    """
    if k < _PROMOTED_EVERY + 2:  # Both kinds of accumulation are then the same computation.
        return {}
    group = min(k, 4 * _PROMOTED_EVERY) if k < _MOST_GROUPS * 512 else k // _MOST_GROUPS

    def probe(x8: Tensor, w8: Tensor, *others: Any) -> tuple[Any, ...]:
        x_row, w_row = torch.zeros(2, k, device=x8.device)
        for row, last in ((x_row, _LARGE), (w_row, -_LARGE)):
            groups = row[: k - k % group].view(-1, group)
            groups[:, 0], groups[:, -2], groups[:, -1] = _SMALL, _LARGE, last
        w_values = w_row[:, None] if w_is_transposed else w_row
        return torch.empty_like(x8).copy_(x_row), torch.empty_like(w8).copy_(w_values), *others

    return {"precise accumulation, which precision=fp8_fast doesn't ask for": probe}
