"""How gemm.cu divides a product among blocks and warps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from runner.kernels.integers import ceil_div

#: A piece of w has TILE rows of STEP values. TMA moves rows of LINE bytes.
TILE, STEP, LINE = 64, 128, 128
TOKENS = (8, 16, 32, 64, 128)
#: The most that a block may have, and what it needs before its stages.
_SHARED_BYTES, _HEAD_BYTES = 227 * 1024, 4 * 1024


@dataclass(frozen=True)
class Plan:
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

    @property
    def piece_bytes(self) -> int:
        return TILE * STEP * 9 // 16 if self.is_fp4 else TILE * STEP

    @property
    def stage_bytes(self) -> int:
        """The swizzle repeats every 1024 bytes, so a stage starts at a multiple of that."""
        step_bytes = self.tiles * self.piece_bytes + 2 * self.tokens * LINE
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
        """plan.h"""
        names = "is_fp4 tokens tiles parts split depth stages"
        names += " piece_bytes stage_bytes"
        macros: dict[str, object] = {n.upper(): f"{getattr(self, n):d}u" for n in names.split()}
        macros |= {"TILE": TILE, "STEP": STEP, "LINE": LINE, "HEAD_BYTES": _HEAD_BYTES}
        count = self.tokens // 2
        d, a = (
            ", ".join(f"%{i}" for i in each) for each in (range(count), range(count, count + 4))
        )
        macros |= {
            "CLUSTER": "__cluster_dims__(SPLIT, 1, 1)" if self.split > 1 else "",
            "WGMMA": f'"wgmma.mma_async.sync.aligned.m64n{self.tokens}k16.f32.bf16.bf16 '
            f'{{{d}}}, {{{a}}}, %{count + 4}, 1, 1, 1, 0;"',
            "WGMMA_OUTPUTS(d)": ", ".join(f'"+f"(d[{i}])' for i in range(count)),
        }
        return "".join(f"#define {name} {value}\n" for name, value in macros.items())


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
