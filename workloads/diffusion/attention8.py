"""Gives a transformer our 8-bit attention in place of torch's."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from runner import Skip
from runner.kernels import attention
from runner.kernels.attention8.plan import WIDTHS

from ..common.cards import is_hopper

_TORCH = nn.functional.scaled_dot_product_attention


def require(device: torch.device) -> None:
    if not is_hopper(device):
        raise Skip("our 8-bit attention needs a Hopper card (sm_90)")


@contextmanager
def swapped_in(transformer: nn.Module) -> Iterator[None]:
    """Only while this transformer runs: the text encoder and the bf16 reference keep torch's."""
    forward = transformer.forward

    @functools.wraps(forward)
    def with_ours(*arguments: Any, **options: Any) -> Any:
        with patch.object(nn.functional, "scaled_dot_product_attention", _attend):
            return forward(*arguments, **options)

    with patch.object(transformer, "forward", with_ours):
        yield


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """What the kernel can't take stays with torch. The evidence shows whether that was much."""
    fits = query.dim() == 4 and query.shape[-1] in WIDTHS and key.shape == value.shape
    if fits and attn_mask is None and not dropout_p and query.dtype == torch.bfloat16:
        return attention(query, key, value, causal=is_causal, scale=scale, quantize=True)
    return _TORCH(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
