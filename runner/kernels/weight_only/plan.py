"""How gemm.cu divides a product among blocks and warps."""

from __future__ import annotations

from dataclasses import dataclass

from runner.kernels.integers import ceil_div

#: Of w in a block, and the bytes of each in a stage.
ROWS, LINE = 128, 128
TOKENS = (8, 16, 32, 64)
SPLITS = (1, 2, 4, 8)
#: Two blocks then share an SM, so that one's loads hide the other's start and end.
_SHARED_BYTES = 110 * 1024
_BLOCKS_PER_SM = 1.8


@dataclass(frozen=True)
class Plan:
    is_fp4: bool
    #: Rows of x in a block.
    tokens: int
    #: The blocks that share a tile's K, and the warps that share a stage's.
    split: int
    parts: int = 2
    most_stages: int = 6
    ahead: int = 4

    def __post_init__(self) -> None:
        parts = (1, 2, 4) if self.tokens <= 16 else (1, 2)  # More would run out of registers.
        if self.split not in range(1, 9) or self.parts not in parts:
            raise ValueError(f"split must be 1 to 8, and parts one of {parts}")

    @property
    def step(self) -> int:
        """Values of K in a stage."""
        return 2 * LINE if self.is_fp4 else LINE

    @property
    def stage_bytes(self) -> int:
        scales = ROWS * self.step // 16 if self.is_fp4 else 0
        return ROWS * LINE + 2 * self.tokens * self.step + scales

    @property
    def stages(self) -> int:
        return min(_SHARED_BYTES // self.stage_bytes, self.most_stages)

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.stage_bytes + 16) + 8 * ROWS

    @property
    def threads(self) -> int:
        return 32 * (4 * self.parts + 1)

    def blocks(self, m: int, tiles: int) -> int:
        return ceil_div(m, self.tokens) * tiles * self.split

    def header(self) -> str:
        names = ("is_fp4", "tokens", "split", "parts", "stages", "ahead")
        return "".join(f"constexpr u32 {n.upper()} = {int(getattr(self, n))};\n" for n in names)


def choose(is_fp4: bool, m: int, tiles: int, k: int, sms: int) -> Plan:
    """The split doesn't depend on M, so a layer needs one kernel for each of `TOKENS`."""
    tokens = next((count for count in TOKENS if count >= m), TOKENS[-1])
    steps = ceil_div(k, Plan(is_fp4, tokens, 1).step)
    most = min(_BLOCKS_PER_SM * sms / tiles, steps / 2)
    split = max(split for split in SPLITS if split <= max(most, 1))
    return Plan(is_fp4, tokens, split, parts=1 if tokens == 64 else 2)
