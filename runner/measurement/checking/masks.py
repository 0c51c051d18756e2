"""The values beside a mask such as -1e9, whose size would hide every error from a norm."""

from __future__ import annotations

from torch import Tensor

from runner.measurement.checking.matching import Pair
from runner.measurement.inputs.trees import is_dense, is_float

_SMALLEST_MASK = 1000
#: No value lies within this factor below a mask, unless it is masked itself.
_GAP = 32


def mask_level(reference: Tensor) -> float:
    """The size from which on its values are masks. Zero if it has none."""
    if not (is_dense(reference) and is_float(reference)) or reference.itemsize == 1:
        return 0.0
    sizes = reference.abs().nan_to_num_(0, 0, 0)
    level, top = 0.0, float(sizes.max())
    while top >= _SMALLEST_MASK:
        # A quarter, since two masks may have been added in some places.
        rest = float(sizes.masked_fill_(sizes >= top / 4, 0).max())
        if not 0 < rest <= top / _GAP:
            break
        level, top = top / 4, rest
    return level


def unmasked(pair: Pair, level: float) -> Pair:
    mask = pair.expected.abs() >= level
    got = pair.got.to(mask.device).masked_fill(mask, 0)
    name = f"{pair.name or 'The output'}, beside its mask"
    return Pair(name, pair.keys, got, pair.expected.masked_fill(mask, 0), "part")
