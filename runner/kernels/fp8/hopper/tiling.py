"""The variants of gemm.cu: all that is fixed when it is compiled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import gcd

from runner.kernels.fp8.recipe import BLOCK, Recipe, Scaling
from runner.kernels.integers import ceil_div
from runner.kernels.macros import header_of

TILE_K = BLOCK
SHARED_LIMIT = 227 * 1024
MOST_STAGES = 12
#: The first covers the latency of a load from L2, and the second that of one from memory.
_ENOUGH_STAGES, _MANY_STAGES = 4, 6
#: What a consumer needs besides its sums.
_SPARE_REGISTERS = 28

#: The tiles: rows of B by rows of A.
_WIDTHS = {
    64: range(16, 129, 16),
    128: (*range(16, 97, 16), *range(104, 257, 8)),
    192: range(96, 193, 16),
    256: (96, 112, 128, *range(136, 177, 8)),
}

_CONSTANTS = (
    *("tile_a", "tile_b", "swap", "share_w", "share_x", "split", "cluster", "groups", "threads"),
    *("registers", "producer_registers", "wgmma_b", "overlaps", "defers", "promotes", "granule"),
    *("x_box", "team", "chunk_b", "chunks", "slots", "room_bytes", "outbox_bytes", "stages"),
    *("barrier_bytes", "shared_bytes"),
)


@dataclass(frozen=True)
class Tiling:
    recipe: Recipe
    tile_a: int
    tile_b: int
    #: Whether A is w and B is x.
    swap: bool = False
    #: The blocks of a cluster share their loads of w, of x or of both; or they split K.
    share_w: int = 1
    share_x: int = 1
    split: int = 1

    @property
    def label(self) -> str:
        words = [f"{self.tile_m}x{self.tile_n}x{TILE_K}", f"stages={self.stages}"]
        if self.swap:
            words.append("swapped")
        if self.cluster > self.split:
            words.append(f"multicast={self.share_w}x{self.share_x}")
        if self.split > 1:
            words.append(f"split_k={self.split}")
        return " ".join(words)

    @property
    def tile_m(self) -> int:
        return self.tile_b if self.swap else self.tile_a

    @property
    def tile_n(self) -> int:
        return self.tile_a if self.swap else self.tile_b

    @property
    def cluster(self) -> int:
        return self.share_w * self.share_x * self.split

    @property
    def groups(self) -> int:
        """Of four consumer warps. For the tallest tile, each takes 64 rows of A twice."""
        return 2 if self.tile_a == 256 else self.tile_a // 64

    @property
    def sums(self) -> int:
        """Per consumer thread."""
        return self.tile_a * self.tile_b // (128 * self.groups)

    # ---- Registers

    @property
    def _has_donor(self) -> bool:
        return self.groups > 1 and self.groups * self.sums > 64

    @property
    def threads(self) -> int:
        """Besides the consumers, one warp loads operands and one scales; or four give registers."""
        return 128 * self.groups + (128 if self._has_donor else 64)

    @property
    def producer_registers(self) -> int:
        if self.groups == 3:
            return 32
        return 40 if self.recipe.scaling is Scaling.BLOCK else 24

    @property
    def registers(self) -> int:
        """Of a consumer thread."""
        if self._has_donor:
            return (512 - self.producer_registers) // self.groups // 8 * 8
        return 248 if self.groups == 1 else 168

    def _has_registers_for(self, copies_of_sums: float) -> bool:
        needed = copies_of_sums * self.sums + _SPARE_REGISTERS
        if self.recipe.scaling is Scaling.BLOCK:
            needed += self.sums / 2 if self.swap else 4 * self.sums / self.granule
        return needed <= self.registers

    @property
    def wgmma_b(self) -> int:
        """A wide tile has no registers for a second copy of its sums, so it promotes by halves."""
        whole = self.recipe.fast or self.tile_a == 256 or self._has_registers_for(2)
        return self.tile_b if whole else self.tile_b // 2

    @property
    def overlaps(self) -> bool:
        """Whether precise accumulation starts a step before it promotes the last."""
        return not self.recipe.fast and self.sums <= 48 and self._has_registers_for(3)

    @property
    def defers(self) -> bool:
        waiting = 1 - self.slots / self.chunks
        return self.recipe.fast and waiting > 0 and self._has_registers_for(1 + waiting / 2)

    @property
    def promotes(self) -> bool:
        """Whether fast accumulation can promote now and then."""
        return self.recipe.fast and self.sums <= 64

    @property
    def granule(self) -> int:
        """So many rows of a tile of w always share a block's scale."""
        return gcd(self.tile_n, BLOCK)

    # ---- Shared memory

    @property
    def x_box(self) -> int:
        """Rows of x that a block loads."""
        return 8 * ceil_div(self.tile_m, 8 * self.share_x)

    @property
    def team(self) -> int:
        """Warps that store together."""
        return 4 if self.swap and self.split == 1 else 1

    @property
    def chunk_b(self) -> int:
        """Rows of B per store."""
        # TMA can swizzle lines of 128, 64 or 32 bytes.
        return min(self.tile_b, 32) if self.swap else gcd(self.tile_b, 64)

    @property
    def chunks(self) -> int:
        return self.tile_a // (64 * self.groups) * ceil_div(self.tile_b, self.chunk_b)

    @cached_property
    def slots(self) -> int:
        """Chunks per team in the outbox. A large tile gives up some for more stages."""
        if self.split > 1:
            return self.chunks
        slot_bytes = 64 * self.groups * self.chunk_b * 2
        options = [
            min((SHARED_LIMIT - self._bytes_besides_outbox(stages)) // slot_bytes, self.chunks)
            for stages in range(_MANY_STAGES, _ENOUGH_STAGES - 1, -1)
        ]
        # Only fast accumulation has the registers to defer the rest.
        least = ceil_div(2**14, slot_bytes) if self.recipe.fast else ceil_div(self.chunks, 2)
        return next((n for n in options if n >= min(least, self.chunks)), max(options[-1], 1))

    @property
    def room_bytes(self) -> int:
        """A team's part of the outbox, which first receives the other blocks' parts of K."""
        if self.split > 1:
            return (self.split - 1) * 16 * self.tile_b * 4
        return self.slots * self.team * 16 * self.chunk_b * 2

    @property
    def outbox_bytes(self) -> int:
        return ceil_div(4 * self.groups, self.team * self.split) * self.room_bytes

    @cached_property
    def stages(self) -> int:
        room = SHARED_LIMIT - self.outbox_bytes
        return sum(self._bytes_besides_outbox(i + 1) <= room for i in range(MOST_STAGES))

    @property
    def barrier_bytes(self) -> int:
        return _barrier_bytes(self.stages)

    @property
    def shared_bytes(self) -> int:
        return self._bytes_besides_outbox(self.stages) + self.outbox_bytes

    def _bytes_besides_outbox(self, stages: int) -> int:
        scaling, stage = self.recipe.scaling, (self.tile_a + self.tile_b) * TILE_K
        if scaling is Scaling.BLOCK:
            stage += 4 * self.tile_m + 16 * ceil_div(self.tile_n, 4 * self.granule)
        edges = 4 * (self.tile_m + self.tile_n) if scaling is Scaling.ROW else 16
        # The bias always has its room, so that a tiling tuned without one is the same with one.
        return stages * stage + _barrier_bytes(stages) + edges + 2 * self.tile_n

    def fits(self) -> bool:
        has_registers = self._has_registers_for(1 if self.recipe.fast else 1.5)
        has_registers &= self.wgmma_b % 8 == 0
        return has_registers and self.stages >= _ENOUGH_STAGES - (self.split > 1)

    def header(self) -> str:
        """The text of tiling.h."""
        count = self.wgmma_b // 2
        sums = ", ".join(f"%{i}" for i in range(count))
        a, b, accumulate = (f"%{count + i}" for i in range(3))
        macros = {name.upper(): f"{getattr(self, name):d}u" for name in _CONSTANTS} | {
            "SCALING": self.recipe.scaling.name,
            "FAST": f"{self.recipe.fast:d}",
            "BIAS": f"{self.recipe.bias:d}",
            "TILE_K": f"{TILE_K}u",
            "WGMMA": f'"{{ .reg .pred p; setp.ne.u32 p, {accumulate}, 0; '
            f"wgmma.mma_async.sync.aligned.m64n{self.wgmma_b}k32.f32.e4m3.e4m3 "
            f'{{{sums}}}, {a}, {b}, p, 1, 1; }}"',
            "WGMMA_OUTPUTS(d)": ", ".join(f'"+f"(d[{i}])' for i in range(count)),
        }
        return header_of(macros)


def _barrier_bytes(stages: int) -> int:
    """Two for each stage, two for the edges, and one for each of at most twelve warps."""
    return 8 * (2 * stages + 2 + 12)


@cache
def tilings(recipe: Recipe) -> list[Tiling]:
    """All that are worth compiling."""
    clusters = [(1, 1, 1), (2, 1, 1), (1, 2, 1), (2, 2, 1), (1, 1, 2), (1, 1, 3), (1, 1, 4)]
    every = (
        Tiling(recipe, tile_a, tile_b, swap, *cluster)
        for tile_a, widths in _WIDTHS.items()
        for tile_b, swap, cluster in product(widths, (False, True), clusters)
    )
    return [tiling for tiling in every if _is_sensible(tiling) and tiling.fits()]


def _is_sensible(tiling: Tiling) -> bool:
    if tiling.tile_n % 16 or tiling.tile_n < 32:
        return False
    if tiling.split > 1:
        return tiling.tile_a <= 128 and tiling.tile_b in (16, 32, 48, 64, 96, 128, 192, 256)
    return tiling.cluster == 1 or tiling.tile_b >= 64 * tiling.cluster // 2
