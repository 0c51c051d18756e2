"""A row's time by part: by module class, or else by kind of kernel."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from runner.store.records import Row

#: The first match counts. torch.compile names a kernel after the operators near it, so its own
#: prefix comes before those.
_PATTERNS = (
    ("elementwise", r"^triton_poi"),
    ("reduction", r"^triton_(red|per)"),
    ("attention", r"attention|attn|sdpa|fmha|flash|mha"),
    ("convolution", r"conv(?!ert)|fprop|dgrad|wgrad"),
    ("matmul", r"gemm|gemv|nvjet|matmul|linear\b|cutlass|(\b|_)(add|b|badd?b)?mm(\b|_|backward)"),
    ("quantize", r"quant|fp4|(\b|_)pack"),
    ("reduction", r"norm|softmax|reduce|::(sum|mean|a?max|a?min)\b"),
    ("copy", r"memcpy|memset|copy|clone|transpose|nchw|::(to|cat|contiguous)\b"),
    ("elementwise", r"elementwise|::(add|sub|mul|div|pow|exp|tanh|clamp|where|\w*[egi]lu)_?\b"),
    ("elementwise", r"activat|rotate|rotary|(\b|_)rope"),
)
KINDS = (
    *("matmul", "attention", "convolution", "reduction"),
    *("elementwise", "quantize", "copy", "other"),
)
HOST = "the host"
ABOUT_PARTS = (
    f"A part's time leaves out the parts within it. '{HOST}' is the time in which no kernel or "
    "operator ran. A row without modules has kinds of kernel, which are guessed from their names."
)


class Part(NamedTuple):
    name: str
    #: Of a module, or launches of kernels.
    calls: int
    seconds: float
    share: float

    @property
    def gain_if_free(self) -> float | None:
        """The speed-up of the whole, if nothing else changed."""
        return 1 / (1 - self.share) if self.share < 0.999 else None


@lru_cache(maxsize=4096)
def kind_of(kernel: str) -> str:
    """A guess. The template arguments are asked last, as they name all sorts of things."""
    for text in (kernel.partition("<")[0], kernel):
        for kind, pattern in _PATTERNS:
            if re.search(pattern, text, re.IGNORECASE):
                return kind
    return "other"


def parts_of(row: Row, time_s: float) -> list[Part]:
    """The largest first. They add up to `time_s`, the row's time."""
    found: dict[str, tuple[int, float]] = defaultdict(lambda: (0, 0.0), row.parts)
    for name, seconds in () if row.parts else row.kernel_times_s.items():
        calls, so_far = found[kind_of(name)]
        found[kind_of(name)] = calls + row.kernels.get(name, 0), so_far + seconds
    if not (busy_s := sum(seconds for _, seconds in found.values())) > 0:
        return []
    if busy_s < time_s:
        found[HOST] = 0, time_s - busy_s
    # Kernels may overlap, and a profiler slows operators down.
    whole_s = max(busy_s, time_s)
    parts = (Part(name, n, s / whole_s * time_s, s / whole_s) for name, (n, s) in found.items())
    return sorted((part for part in parts if part.seconds > 0), key=lambda part: -part.seconds)
