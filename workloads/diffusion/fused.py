"""Qwen-Image 2.1's quantized blocks in a step that reuses the prompt's keys and values.

Each linear's input is rounded by the kernel that computes it, for all linears that take it.
The prompt's keys and values go behind the image's, into rows that the GEMM leaves for them, since
attention doesn't depend on their order.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
from torch import Tensor

from .fused_kernels import qwen_activate, qwen_norm, qwen_rotate
from .shared_input import Forms, SharedInput, can_share

#: Of a row, for one program, where the scale doesn't depend on the row.
_PIECE = 2048


def _by_input(block: Any) -> list[list[Any]]:
    attn, mlp = block.attn, block.img_mlp
    return [
        [attn.to_q, attn.to_k, attn.to_v],
        [attn.to_out[0]],
        [mlp.proj, mlp.gate_layer],
        [mlp.out],
    ]


def suits(transformer: Any) -> bool:
    blocks = transformer.transformer_blocks
    width = blocks[0].attn.inner_dim // blocks[0].attn.heads
    return width == triton.next_power_of_2(width) and all(
        can_share(layers) for block in blocks for layers in _by_input(block)
    )


class Blocks:
    def __init__(self, transformer: Any) -> None:
        self.linears = [
            [SharedInput(layers) for layers in _by_input(block)]
            for block in transformer.transformer_blocks
        ]

    def __call__(
        self, transformer: Any, hidden: Tensor, modulation: Tensor, table: Tensor, cache: Any
    ) -> Tensor:
        """One image's tokens through all blocks. `hidden` is overwritten."""
        (hidden,), tokens = hidden, len(table)
        attn_scale, attn_gate, mlp_scale, mlp_gate = modulation.view(4, -1)
        attn_gate, mlp_gate, branch = attn_gate.tanh(), mlp_gate.tanh(), None
        for index, block in enumerate(transformer.transformer_blocks):
            attn_in, attn_out, mlp_in, mlp_out = self.linears[index]
            prefix = cache.get_layer(index).get()
            keys = tokens + prefix[0].shape[1]
            forms = attn_in.room_for(hidden, spare_rows=keys - tokens)
            _norm(block.img_norm1, hidden, branch, mlp_gate, attn_scale, attn_in, forms)
            q, k, v = attn_in.outputs(forms, [tokens, keys, keys])
            branch = _through(attn_out, _attend(block.attn, q, k, v, table, prefix))

            forms = mlp_in.room_for(hidden)
            _norm(block.img_norm2, hidden, branch, attn_gate, mlp_scale, mlp_in, forms)
            branch = _through(mlp_out, *mlp_in.outputs(forms, [tokens, tokens]))
        return (hidden + mlp_gate * branch)[None]


def _norm(
    norm: torch.nn.LayerNorm,
    hidden: Tensor,
    branch: Tensor | None,
    gate: Tensor,
    modulation: Tensor,
    linears: SharedInput,
    forms: Forms,
) -> None:
    tokens, width = hidden.shape
    qwen_norm[(tokens,)](
        *(hidden, branch, gate, modulation, norm.eps, *forms),
        *(width, triton.next_power_of_2(width), linears.per_row, len(linears.fp4), linears.rank),
        num_warps=8,
    )


def _through(linear: SharedInput, values: Tensor, gates: Tensor | None = None) -> Tensor:
    (tokens, width), forms = values.shape, linear.room_for(values)
    room = triton.next_power_of_2(width) if linear.per_row else _PIECE
    if gates is None:
        forms = forms._replace(plain=values)
    qwen_activate[(tokens, triton.cdiv(width, room))](
        *(values, gates, *forms, width, room, linear.per_row, len(linear.fp4), linear.rank),
        num_warps=min(max(room // 512, 1), 16),
    )
    return linear.outputs(forms, [tokens])[0]


def _attend(
    attn: Any, q: Tensor, k: Tensor, v: Tensor, table: Tensor, prefix: tuple[Tensor, Tensor]
) -> Tensor:
    tokens, heads, width = len(table), attn.heads, attn.inner_dim // attn.heads
    qwen_rotate[(len(k),)](
        *(q, k, v, attn.norm_q.weight, attn.norm_k.weight, table, *prefix, tokens, attn.norm_q.eps),
        *(heads, triton.next_power_of_2(heads), width),
        num_warps=8,
    )
    q, k, v = (x.view(1, -1, heads, width).transpose(1, 2) for x in (q, k, v))
    attended = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    return attended.transpose(1, 2).reshape(tokens, -1).contiguous()
