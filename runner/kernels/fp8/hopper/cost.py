"""Which plans look fastest, without running any."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from runner.kernels.fp8.hopper.plan import Plan
from runner.kernels.fp8.hopper.tiling import TILE_K, Tiling
from runner.kernels.fp8.recipe import Scaling
from runner.kernels.integers import ceil_div


class _Costs(NamedTuple):
    """In nanoseconds, fitted to cold times of 30 to 50 plans at each of 148 shapes on an H100."""

    #: Of a step: per cycle of the tensor cores, and per cycle of shared memory.
    tensor: float
    shared: float
    #: The least that a step takes; more per row of B, if no other group hides that.
    latency: float
    lone_row: float
    #: Per byte that a block reads from L2, when all SMs do. It costs power, and so clock speed.
    traffic: float
    #: The share that blocks lose by waiting for the neighbours that they load for.
    lockstep: float
    #: Per element of a tile: each time, once more at the end, and for adding the parts of K.
    store: float
    last_store: float
    split: float


_FAST = _Costs(0.444, 0.306, 78, 0.44, 0.0034, 0.11, 0.0105, 0.062, 0.085)
_PRECISE = _Costs(0.452, 0.322, 31, 1.14, 0.0034, 0.11, 0.020, 0.055, 0.092)
_BLOCK = _Costs(0.569, 0.537, 113, 0.75, 0.0020, 0.05, 0.025, 0.030, 0.104)
_MEMORY_NS_PER_BYTE = 0.000315
#: Blocks that share x load whole tiles of it, and TMA makes up the rows beyond M slowly.
_MADE_UP_ROW_NS = 4.7


def plans(tilings: Iterable[Tiling], m: int, n: int, k: int, sms: int) -> list[Plan]:
    """The sensible ones, the likely fastest first."""
    every = (Plan(tiling, m, n, k, sms) for tiling in tilings)
    return sorted(filter(_is_sensible, every), key=_estimated_ns)


def _is_sensible(plan: Plan) -> bool:
    return plan.tiling.split == 1 or (plan.blocks <= _blocks_at_once(plan) and plan.steps >= 2)


def _blocks_at_once(plan: Plan) -> int:
    """Roughly. A cluster stays within one group of SMs, so large ones leave some unused."""
    cluster = plan.tiling.cluster
    return (
        (plan.sms if cluster <= 2 else plan.sms * 9 // 10 + 2 * (cluster - 3)) // cluster * cluster
    )


def _estimated_ns(plan: Plan) -> float:
    """Less what all plans share. It only has to put the best among the few that are then timed."""
    tiling, recipe = plan.tiling, plan.tiling.recipe
    costs = _BLOCK if recipe.scaling is Scaling.BLOCK else _FAST if recipe.fast else _PRECISE
    a, b, area = tiling.tile_a, tiling.tile_b, tiling.tile_a * tiling.tile_b
    waves = ceil_div(plan.blocks, _blocks_at_once(plan))

    step = _slowest(
        costs.tensor * area / 32,
        costs.shared * (a / 64 * (64 + b) + a + b),
        costs.latency + costs.lone_row * b * (tiling.groups == 1),
    )
    step *= 1 + costs.lockstep * (tiling.cluster > tiling.split)
    rows = min(tiling.tile_m, plan.m) / tiling.share_x + tiling.tile_n / tiling.share_w
    step += costs.traffic * rows * TILE_K * plan.blocks / waves / plan.sms
    if tiling.share_x > 1:
        step += _MADE_UP_ROW_NS * max(tiling.tile_m - plan.m, 0)
    if recipe.scaling is Scaling.BLOCK and tiling.swap:
        step += area / 265  # Every other sum needs a factor of its own.
    # The largest tiles have no room to put their stores off.
    store = costs.store * area * (2.2 if area > 128 * 256 else 1)
    computing = waves * (plan.steps * step + store)

    # Blocks that read the same rows of w do so faster as neighbours, and these clusters part them.
    are_apart = plan.down > 1 and (tiling.share_x > 1 or tiling.split > 1)
    w_bytes = plan.n * plan.k * (1 + 0.45 * are_apart + 0.015 * (tiling.groups > 1))
    reading = _MEMORY_NS_PER_BYTE * (w_bytes + plan.m * (plan.k + plan.n))

    ending = area * (costs.last_store + costs.split * (tiling.split > 1))
    return _slowest(computing, reading, power=5) + ending + 20 * (tiling.cluster > 1)


def _slowest(*times: float, power: int = 4) -> float:
    """The longest, and a little more where another comes close."""
    return sum(time**power for time in times) ** (1 / power)
