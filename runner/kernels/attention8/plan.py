"""The constants that the kernels are compiled with. No length is among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from runner.kernels.integers import ceil_div
from runner.kernels.macros import header_of

#: Tokens in a tile, of queries as of keys.
TILE = 128
WIDTHS = (64, 128)
#: Tiles of keys and values in shared memory.
STAGES = 5
SURVEY_THREADS, ATTEND_THREADS = 512, 384
#: Quantizing a query, or a key and its value, costs what so many of their products gain.
_QUERY_COST, _KEY_COST = 430, 1120
_SMS = 132


def pays(q: Sequence[int], k: Sequence[int], causal: bool) -> bool:
    """Whether the quicker products gain more than quantizing costs, by a fit to an H100's times."""
    (batch, heads, queries, _), (_, kv_heads, keys, _) = q, k
    seen: float = min(keys, queries) if causal else keys
    # Under a mask, a block takes two tiles. In one wave, cuDNN is as slow as its longest tile.
    blocks = batch * heads * ceil_div(queries, 2 * TILE)
    if causal and blocks > _SMS:
        seen = (seen + TILE) / 2 * blocks / (ceil_div(blocks, _SMS) * _SMS)
    cost = _QUERY_COST * heads * queries + _KEY_COST * kv_heads * keys
    return heads * queries * seen > cost


@dataclass(frozen=True)
class Plan:
    width: int
    causal: bool

    @property
    def tile_bytes(self) -> int:
        """tiles.cuh lays a tile out."""
        return TILE * (2 * self.width + 8) + 128

    @property
    def slot_bytes(self) -> int:
        """The swizzle repeats every 1024 bytes, so a tile starts at a multiple of that."""
        return ceil_div(self.tile_bytes, 1024) * 1024

    @property
    def shared_bytes(self) -> int:
        return STAGES * (self.slot_bytes + 16) + TILE * self.width

    @property
    def quantize_threads(self) -> int:
        return 2 * self.width

    def header(self) -> str:
        """plan.h"""
        scores, products = TILE // 2, self.width // 2 + 4
        constants = {
            "TILE": TILE,
            "WIDTH": self.width,
            "CAUSAL": int(self.causal),
            "STAGES": STAGES,
            "TILE_BYTES": self.tile_bytes,
            "SLOT_BYTES": self.slot_bytes,
            "SURVEY_THREADS": SURVEY_THREADS,
            "QUANTIZE_THREADS": self.quantize_threads,
            "ATTEND_THREADS": ATTEND_THREADS,
        }
        macros = {name: f"{value}u" for name, value in constants.items()} | {
            "WGMMA_INT8": _wgmma("s32.s8.s8", scores, a_registers=0),
            "WGMMA_E4M3": _wgmma("f32.e4m3.e4m3", products, a_registers=4, signs=", 1, 1"),
            "INT8_OUTPUTS(as, d)": ", ".join(f"as(d[{i}])" for i in range(scores)),
            "E4M3_OUTPUTS(as, d)": ", ".join(f"as(d[{i}])" for i in range(products)),
        }
        return header_of(macros)


def _wgmma(types: str, outputs: int, a_registers: int, signs: str = "") -> str:
    """Its operands are d, a, b and whether to add to d. Without registers, a is a descriptor."""

    def registers(first: int, count: int) -> str:
        return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"

    a = registers(outputs, a_registers) if a_registers else f"%{outputs}"
    b = outputs + (a_registers or 1)
    return (
        f'"{{ .reg .pred add; setp.ne.b32 add, %{b + 1}, 0; '
        f"wgmma.mma_async.sync.aligned.m64n{2 * outputs}k32.{types} "
        f'{registers(0, outputs)}, {a}, %{b}, add{signs}; }}"'
    )
