"""A tiling applied to a shape: the grid, and the order of tiles."""

from __future__ import annotations

from dataclasses import dataclass

from runner.kernels.fp8.hopper.tiling import TILE_K, Tiling
from runner.kernels.integers import ceil_div

#: Rows of x in a band of tiles, roughly.
_BAND_ROWS = 2048
_STEPS_BETWEEN_PROMOTIONS = 16
_SMALL_OUTPUT = 2**19


def supports(n: int, k: int) -> bool:
    """TMA needs every row of every matrix to start on a multiple of 16 bytes."""
    return k % 16 == 0 and n % 8 == 0


@dataclass(frozen=True)
class Plan:
    tiling: Tiling
    m: int
    n: int
    k: int
    sms: int
    #: Whether the next call will find w in L2, as in a loop. The layers of a model don't.
    reuses_w: bool = False

    @property
    def down(self) -> int:
        """Tiles along M, counting a cluster's as one."""
        return ceil_div(self.m, self.tiling.tile_m * self.tiling.share_w)

    @property
    def across(self) -> int:
        return ceil_div(self.n, self.tiling.tile_n * self.tiling.share_x)

    @property
    def blocks(self) -> int:
        """How many there would be if each took one tile."""
        return self.down * self.across * self.tiling.cluster

    @property
    def band_height(self) -> int:
        return ceil_div(self.down, max(round(self.m / _BAND_ROWS), 1))

    @property
    def x_box(self) -> int:
        """Rows of x that a block loads. TMA is slow to make up zeros for those beyond M."""
        return self.tiling.x_box if self.tiling.share_x > 1 else min(self.tiling.x_box, self.m)

    @property
    def steps(self) -> int:
        return ceil_div(self.k, TILE_K * self.tiling.split)

    @property
    def run(self) -> int:
        """Steps that fast accumulation sums without promoting.

        For a small output cuBLAS may split K, which makes it more accurate. Promoting now and then
        keeps up with that, and costs nothing where memory sets the pace.
        """
        is_small = self.m * self.n <= _SMALL_OUTPUT
        return min(self.steps, _STEPS_BETWEEN_PROMOTIONS) if is_small else self.steps

    @property
    def streams_w(self) -> bool:
        """Whether w is needed just once, so that it shouldn't displace the rest of L2."""
        return self.m <= 640 and not self.reuses_w
