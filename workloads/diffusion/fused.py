"""Qwen-Image 2.1's FP8 blocks in a step that reuses the prompt's keys and values.

Each linear's input is rounded by the kernel that computes it, once for all linears that take it.
The prompt's keys and values go behind the image's, into rows that the GEMM leaves for them, since
attention doesn't depend on their order.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
from torch import Tensor

from .fused_kernels import qwen_activate, qwen_norm, qwen_rotate
from .layers import FP8, Fp8Linear

#: Of a row, for one program, where the scale doesn't depend on the row.
_PIECE = 2048


def suits(transformer: Any) -> bool:
    """Whether all linears are in FP8, and those that share an input also share its scale."""
    for block in transformer.transformer_blocks:
        attn, mlp = block.attn, block.img_mlp
        groups = (
            [attn.to_q, attn.to_k, attn.to_v],
            [mlp.gate_layer, mlp.proj],
            attn.to_out[:1],
            [mlp.out],
        )
        for first, *others in groups:
            if not (isinstance(first, Fp8Linear) and all(map(first.rounds_like, others))):
                return False
    width = attn.inner_dim // attn.heads
    return width == triton.next_power_of_2(width)


def blocks(
    transformer: Any, hidden: Tensor, modulation: Tensor, table: Tensor, cache: Any
) -> Tensor:
    """One image's tokens through all blocks. `hidden` is overwritten."""
    (hidden,) = hidden
    attn_scale, attn_gate, mlp_scale, mlp_gate = modulation.view(4, -1)
    attn_gate, mlp_gate, branch = attn_gate.tanh(), mlp_gate.tanh(), None
    for index, block in enumerate(transformer.transformer_blocks):
        attn, mlp, prefix = block.attn, block.img_mlp, cache.get_layer(index).get()
        rounded = _room_for(attn.to_q, hidden, spare_rows=prefix[0].shape[1])
        _norm(block.img_norm1, hidden, branch, mlp_gate, attn_scale, *rounded)
        branch = _through(attn.to_out[0], _attend(attn, *rounded, table, prefix))

        rounded = _room_for(mlp.proj, hidden)
        _norm(block.img_norm2, hidden, branch, attn_gate, mlp_scale, *rounded)
        branch = _through(mlp.out, mlp.proj.multiply(*rounded), mlp.gate_layer.multiply(*rounded))
    return (hidden + mlp_gate * branch)[None]


def _room_for(layer: Fp8Linear, x: Tensor, spare_rows: int = 0) -> tuple[Tensor, Tensor]:
    """The codes and the scales of a layer's input. Those of rows are still to be computed."""
    rows = len(x) + spare_rows
    scales = x.new_empty(rows, 1, dtype=torch.float32) if layer.per_row else layer.input_scale
    return x.new_empty(rows, x.shape[1], dtype=FP8), scales


def _norm(
    norm: torch.nn.LayerNorm,
    hidden: Tensor,
    branch: Tensor | None,
    gate: Tensor,
    modulation: Tensor,
    codes: Tensor,
    scales: Tensor,
) -> None:
    tokens, width = hidden.shape
    qwen_norm[(tokens,)](
        *(hidden, branch, gate, modulation, codes, scales, norm.eps),
        *(width, triton.next_power_of_2(width), scales.dim() > 0),
        num_warps=8,
    )


def _through(layer: Fp8Linear, values: Tensor, gates: Tensor | None = None) -> Tensor:
    (tokens, width), rounded = values.shape, _room_for(layer, values)
    room = triton.next_power_of_2(width) if layer.per_row else _PIECE
    qwen_activate[(tokens, triton.cdiv(width, room))](
        values, gates, *rounded, width, room, layer.per_row, num_warps=min(max(room // 512, 1), 16)
    )
    return layer.multiply(*rounded)


def _attend(
    attn: Any, codes: Tensor, scales: Tensor, table: Tensor, prefix: tuple[Tensor, Tensor]
) -> Tensor:
    tokens, heads, width = len(table), attn.heads, attn.inner_dim // attn.heads
    q = attn.to_q.multiply(codes[:tokens], scales[:tokens] if scales.dim() else scales)
    k, v = attn.to_k.multiply(codes, scales), attn.to_v.multiply(codes, scales)
    qwen_rotate[(len(codes),)](
        *(q, k, v, attn.norm_q.weight, attn.norm_k.weight, table, *prefix, tokens, attn.norm_q.eps),
        *(heads, triton.next_power_of_2(heads), width),
        num_warps=8,
    )
    q, k, v = (x.view(1, -1, heads, width).transpose(1, 2) for x in (q, k, v))
    attended = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    return attended.transpose(1, 2).reshape(tokens, -1).contiguous()
