"""A changed model's gain over the unchanged one under the same runtime, and what was predicted."""

from __future__ import annotations

import math
from typing import NamedTuple

from runner.report.parts import HOST, Part

#: A difference between the two gains that is worth explaining, beyond their noise.
_NOTABLE = 0.01
_HOST_BOUND = 0.25


class Gain(NamedTuple):
    #: The unchanged model's row.
    runtime: str
    measured: float
    #: Half of its interval, as a logarithm.
    margin: float
    predicted: float | None
    #: Of the unchanged model's time.
    parts: list[Part]
    #: Whether the changed model launches fewer kernels, or calls fewer operators.
    launches_fewer: bool

    @property
    def why(self) -> str:
        """Empty unless the measured gain differs from the predicted one."""
        if not self.predicted:
            return ""
        gap = math.log(self.measured / self.predicted)
        if abs(gap) <= self.margin + _NOTABLE:
            return ""
        host = sum(part.share for part in self.parts if part.name == HOST)
        if gap < 0 and self.runtime == "compiled" and self.predicted > 1:
            if not self.launches_fewer:
                return "the compiler had fused that part already"
            return "the prediction is against the eager part, and the compiler's is faster"
        if self.runtime == "eager" and host > _HOST_BOUND:
            return (
                f"the host is the limit, with {host:.0%} of the time, so its cost of a call counts"
            )
        if gap < 0:
            return "it costs more in the model than alone: compare both rows with --parts"
        return "it gains more in the model than alone: compare both rows with --parts"
