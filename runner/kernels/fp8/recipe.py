"""What a product computes, apart from its shape: the kind of scales, the accumulation, a bias."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from torch import Tensor

#: A block of x is one row of so many columns, and a block of w so many rows and columns.
BLOCK = 128

#: Runs a kernel on x8, w8, their scales and a bias.
Launch = Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None], Tensor]


class Scaling(Enum):
    TENSOR = "tensor"
    ROW = "row"
    BLOCK = "block"


class Recipe(NamedTuple):
    scaling: Scaling = Scaling.TENSOR
    #: Never with block scales, which need each step's sum on its own.
    fast: bool = False
    bias: bool = False


def scale_strides(scaling: Scaling, scales: Tensor | None) -> tuple[int, int]:
    """From one row of scales to the next, and from one block along K to the next."""
    if scales is None or scales.numel() == 1:
        return 0, 0
    strides = scales.stride()
    if scaling is Scaling.BLOCK:
        return strides[0], strides[1]
    return strides[-1 if scales.shape[0] == 1 else 0], 0
