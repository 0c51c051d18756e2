"""Catches a rate that the card can't reach, even at its top clock and with its cache's help."""

from __future__ import annotations

from collections.abc import Collection

import torch

from runner.measurement.device.ceilings import cache_bytes, full_bandwidth, top_flops
from runner.workload import Findings

_ADVICE = (
    "Either the call skips work, or the case counts work that a mask or the like rightly saves. "
    "Count only the work that is needed in `flops` and `bytes`."
)


def check_rate(
    flops: float,
    moved_bytes: float,
    time_s: float,
    device: torch.device,
    precision: str,
    types: Collection[torch.dtype],
) -> Findings:
    """`types` are those of the call's inputs."""
    if device.type != "cuda":
        return Findings()
    from_memory = (moved_bytes - cache_bytes(device)) / time_s
    limits = top_flops(device, precision, types), full_bandwidth(device)
    return over_limit(flops / time_s, limits[0], from_memory, limits[1])


def over_limit(flops: float, top: float | None, moved: float, top_moved: float | None) -> Findings:
    """All are per second."""
    if top and flops > top:
        rates = f"{flops / 1e12:,.0f} TFLOPS is over the card's {top / 1e12:,.0f}"
    elif top_moved and moved > top_moved:
        rates = f"{moved / 1e9:,.0f} GB/s from memory is over the card's {top_moved / 1e9:,.0f}"
    else:
        return Findings()
    return Findings(doubt=f"{rates}. {_ADVICE}")
