"""How gemm.cu and gemv.cu divide a product among blocks and warps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from runner.kernels.integers import ceil_div
from runner.kernels.macros import header_of

#: A piece of w has TILE rows of STEP values. TMA moves rows of LINE bytes.
TILE, STEP, LINE = 64, 128, 128
TOKENS = (8, 16, 32, 64, 128)
#: The most that a block may have, and what it needs before its stages.
_SHARED_BYTES, _HEAD_BYTES = 227 * 1024, 4 * 1024


def _piece_bytes(is_fp4: bool) -> int:
    return TILE * STEP * 9 // 16 if is_fp4 else TILE * STEP


def _header(plan: Plan | VectorPlan, fields: str, **macros: object) -> str:
    """plan.h"""
    macros |= {name.upper(): f"{getattr(plan, name):d}u" for name in ("is_fp4", *fields.split())}
    macros |= {"TILE": TILE, "STEP": STEP, "LINE": LINE}
    macros["PIECE_BYTES"] = f"{_piece_bytes(plan.is_fp4)}u"
    return header_of(macros)


@dataclass(frozen=True)
class Plan:
    source: ClassVar = "gemm"

    is_fp4: bool
    #: Rows of x in a block.
    tokens: int
    #: Of w in a block.
    tiles: int
    #: The groups of warps that share a tile's K, and the blocks that do.
    parts: int
    split: int
    #: The pieces that a group takes from one stage.
    depth: int = 1
    most_stages: int = 5

    def __post_init__(self) -> None:
        if self.split not in range(1, 9) or self.tiles * self.parts not in range(1, 7):
            raise ValueError("split must be 1 to 8, and tiles × parts 1 to 6")

    def __str__(self) -> str:
        return f"tiles {self.tiles}, parts {self.parts}, split {self.split}"

    @property
    def stage_bytes(self) -> int:
        """The swizzle repeats every 1024 bytes, so a stage starts at a multiple of that."""
        step_bytes = self.tiles * _piece_bytes(self.is_fp4) + 2 * self.tokens * LINE
        return ceil_div(self.depth * self.parts * step_bytes, 1024) * 1024

    @property
    def stages(self) -> int:
        room = _SHARED_BYTES - _HEAD_BYTES
        return min(room // self.stage_bytes, self.most_stages)

    @property
    def shared_bytes(self) -> int:
        sums = self.parts * self.tokens * (self.tiles * TILE + 4) * 4
        return _HEAD_BYTES + max(self.stages * self.stage_bytes, sums)

    @property
    def threads(self) -> int:
        return 128 * self.tiles * self.parts + 32

    def blocks(self, m: int, rows: Sequence[int]) -> int:
        """`rows` are those of each weight."""
        places = sum(ceil_div(n, self.tiles * TILE) for n in rows)
        return ceil_div(m, self.tokens) * places * self.split

    def header(self) -> str:
        count = self.tokens // 2
        d, a = (
            ", ".join(f"%{i}" for i in each) for each in (range(count), range(count, count + 4))
        )
        macros = {
            "CLUSTER": "__cluster_dims__(SPLIT, 1, 1)" if self.split > 1 else "",
            "WGMMA": f'"wgmma.mma_async.sync.aligned.m64n{self.tokens}k16.f32.bf16.bf16 '
            f'{{{d}}}, {{{a}}}, %{count + 4}, 1, 1, 1, 0;"',
            "WGMMA_OUTPUTS(d)": ", ".join(f'"+f"(d[{i}])' for i in range(count)),
        }
        fields = "tokens tiles parts split depth stages stage_bytes"
        return _header(self, fields, HEAD_BYTES=_HEAD_BYTES, **macros)


@dataclass(frozen=True)
class VectorPlan:
    """For one row of x."""

    source: ClassVar = "gemv"
    shared_bytes: ClassVar = 0

    is_fp4: bool
    #: Those of a block. They share K.
    warps: int
    #: The steps of NVFP4 that a warp loads at once.
    depth: int
    #: The blocks that ask L2 for their first codes while the previous kernel ends.
    early_blocks: int

    def __str__(self) -> str:
        return f"one row of x, {self.warps} warps"

    @property
    def rows(self) -> int:
        """Of w in a block."""
        return 16 if self.is_fp4 else 4

    @property
    def threads(self) -> int:
        return 32 * self.warps

    def blocks(self, m: int, rows: Sequence[int]) -> int:
        return sum(ceil_div(n, self.rows) for n in rows)

    def header(self) -> str:
        share = "Nvfp4Share" if self.is_fp4 else "Fp8Share"
        return _header(self, "rows warps depth early_blocks", SHARE=share)


def for_a_vector(is_fp4: bool, rows: Sequence[int], k: int, sms: int) -> VectorPlan:
    """An SM holds 32 warps. Together they must ask for enough bytes to keep the memory busy."""
    if not is_fp4:
        return VectorPlan(False, min(4, ceil_div(k, 4 * STEP)), 1, 2 * sms)
    blocks_per_sm = ceil_div(sum(rows), 16 * sms)
    warps, depth = {1: (16, 2), 2: (16, 1)}.get(blocks_per_sm, (8, 2))
    return VectorPlan(True, min(warps, ceil_div(k, depth * STEP)), depth, 2 * sms)


def choose(is_fp4: bool, m: int, rows: Sequence[int], k: int, sms: int) -> Plan:
    """One block for each SM if it can be, and all in one wave."""
    tokens = next((count for count in TOKENS if count >= m), TOKENS[-1])
    has_few = tokens <= 16

    def blocks(tiles: int) -> int:
        return sum(ceil_div(n, tiles * TILE) for n in rows)

    # More would run out of registers.
    widest = 5 if tokens <= 64 else 4
    tiles = min(range(widest, 0, -1), key=lambda tiles: tiles * ceil_div(blocks(tiles), sms))
    # Clusters of more than two can't use every SM.
    room = {1: blocks(tiles), 2: sms, 4: 0.8 * sms}
    most = max(k // STEP // 4, 1)
    split = max(n for n in room if n * blocks(tiles) <= room[n] and n <= most)
    # NVFP4 has twice the values to expand for each byte.
    groups = 2 if not (is_fp4 and has_few) else 4 if split == 1 else 3
    parts = max(groups // tiles, 1)
    if not has_few:
        return Plan(is_fp4, tokens, tiles, parts, split)
    # A longer queue only delays the first stage.
    stages = 2 if tiles >= 4 and not is_fp4 else 3
    return Plan(is_fp4, tokens, tiles, parts, split, depth=2, most_stages=stages)
