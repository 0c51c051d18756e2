"""Launch jitter: the part of a gap between two queued kernels that differs between processes.

On an H100 such a gap lasts 0.9 to 1.6 µs. It holds within a process, so more samples don't average
it out, and it moves a call of a few short kernels by 10%.
"""

from __future__ import annotations

from collections.abc import Iterable

SHORTEST_GAP_S = 0.9e-6
MOST_JITTER_S = 0.7e-6

#: The columns for a median less its jitter, and for that median's interval.
DEJITTERED = ("dejittered_s", "dejittered_low_s", "dejittered_high_s")


def jitter_s(gaps_s: Iterable[float]) -> float:
    """A shorter gap, as in a graph, or a longer one, as in a wait for the host, is the code's."""
    return sum(min(max(gap_s - SHORTEST_GAP_S, 0.0), MOST_JITTER_S) for gap_s in gaps_s)


def jitter_margin_s(gaps: int) -> float:
    """How far either way jitter can move a time that includes this many gaps."""
    return gaps * MOST_JITTER_S / 2
