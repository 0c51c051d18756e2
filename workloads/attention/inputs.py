"""Random queries, keys and values with the traits that make real ones hard to round."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

#: One channel in this many is an outlier, this many times larger than the rest.
OUTLIER_EVERY, OUTLIER_GAIN = 32, 8
#: All keys of a head share an offset, in each channel about this many times their spread.
KEY_OFFSET = 4
#: The standard deviation of a query's logits. At 1, attention is close to an average.
LOGIT_SPREAD = 2


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int

    def flops(self, causal: bool) -> int:
        """Two products, over the pairs of a query and a key that the mask leaves."""
        pairs = self.queries * self.keys
        if causal:
            diagonal = min(self.queries, self.keys)
            pairs = diagonal * (diagonal + 1) // 2 + (self.queries - diagonal) * self.keys
        return 4 * self.batch * self.heads * pairs * self.width


def draw_plain(shape: Shape, dtype: torch.dtype, device: torch.device | str) -> tuple[Tensor, ...]:
    """Gaussian, for gradients.

    The keys' offset and outliers cancel out of the queries' gradient only after rounding. Right
    16-bit kernels then miss single values by over 100%, and no check could tell a lost tile.
    """
    batch, heads, kv_heads, queries, keys, width = shape
    sizes = (queries, heads), (keys, kv_heads), (keys, kv_heads)
    drawn = (torch.randn(batch, *size, width, device=device, dtype=dtype) for size in sizes)
    return tuple(x.transpose(1, 2) for x in drawn)


def draw(shape: Shape, dtype: torch.dtype, device: torch.device | str) -> tuple[Tensor, ...]:
    """Each is [batch, heads, tokens, width], with a token's heads side by side as in a model."""
    batch, heads, kv_heads, queries, keys, width = shape

    def normal(*size: int) -> Tensor:
        return torch.randn(*size, width, device=device)

    def outliers() -> Tensor:
        ranks = normal(kv_heads).argsort(-1)
        return torch.where(ranks < width // OUTLIER_EVERY, OUTLIER_GAIN, 1)

    # A channel that is large in the keys tends to be so in the queries too.
    common = normal(kv_heads).mul_(0.4).exp_()
    query_gain, key_gain = common * outliers(), common * outliers()
    query_gain *= LOGIT_SPREAD / (query_gain * key_gain).square().mean(-1, keepdim=True).sqrt()
    query_gain = query_gain.repeat_interleave(heads // kv_heads, 0)

    q = normal(batch, queries, heads).mul_(query_gain).to(dtype)
    k = normal(batch, keys, kv_heads).add_(KEY_OFFSET * normal(kv_heads)).mul_(key_gain).to(dtype)
    v = normal(batch, keys, kv_heads).to(dtype)
    return tuple(x.transpose(1, 2) for x in (q, k, v))
