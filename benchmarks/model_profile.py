"""Where a pass of the plain script spends its time."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from benchmarks.targets import print_table
from runner.measurement.device import cupti

Call = Callable[[], object]
LISTED_KERNELS = 12


def print_kernels(title: str, call: Call, before: Call) -> None:
    """Tracing leaves a process slower, so this comes after all its timing.

    A kernel that starts while the one before it ends is charged for its wait.
    """
    before()
    torch.cuda.synchronize()
    with cupti.profiler(torch.device("cuda")) as trace:
        call()
        torch.cuda.synchronize()
    spans_us = defaultdict(list)
    for kernel in cupti.activities(trace):
        spans_us[kernel.name].append((kernel.end_ns - kernel.start_ns) / 1e3)
    rows = sorted(spans_us.items(), key=lambda row: -sum(row[1]))
    rows[LISTED_KERNELS:] = [("the rest", [us for _, own in rows[LISTED_KERNELS:] for us in own])]
    print_table(
        [f"kernels of {title}", "launches", "ms"],
        ([name[:70], len(own), f"{sum(own) / 1e3:.3f}"] for name, own in rows),
    )


def host_ms(model: nn.Module, call: Call, before: Call) -> tuple[float, float]:
    """The host's time in the linear layers of an eager pass, and in the rest of it.

    The rest is the same code for all weights, so it shows how far two readings differ by chance.
    """
    spans: list[float] = []

    def clocked(forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start = time.perf_counter()
            output = forward(*arguments)
            spans.append(time.perf_counter() - start)
            return output

        return run

    inside, outside = [], []
    with ExitStack() as patches:
        for layer in model.modules():
            if hasattr(layer, "in_features"):  # A hook would keep our layers from being joined.
                patches.enter_context(patch.object(layer, "forward", clocked(layer.forward)))
        for _ in range(25):
            before()
            spans.clear()
            start = time.perf_counter()
            call()
            outside.append(time.perf_counter() - start - sum(spans))
            inside.append(sum(spans))
    return median(inside) * 1e3, median(outside) * 1e3
