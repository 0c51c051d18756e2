"""Rewrites of Qwen-Image 2.1 that keep the GPU busy, and approximate nothing."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from . import fp4

TRANSFORMER = "QwenImage21Transformer2DModel"
#: Takes the transformer, the tokens, the modulation, the rotary table and the prefix cache.
Blocks = Callable[[Any, Tensor, Tensor, Tensor, Any], Tensor]


@contextmanager
def rewritten(transformer: Any, may_fuse: bool = False) -> Iterator[None]:
    source = sys.modules[type(transformer).__module__]
    complex_rotation, full_step = source.apply_rotary_emb_qwen, transformer.forward
    #: By prefix cache, since guidance alternates between two prompts.
    tables: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()
    latest: dict[str, Tensor] = {}
    blocks: Blocks = _own_blocks
    if may_fuse and fp4.uses_triton(transformer.device):
        from . import fused

        blocks = fused.Blocks(transformer) if fused.suits(transformer) else blocks

    def rotation(x: Tensor, table: Tensor, **options: Any) -> Tensor:
        # The bf16 reference may run meanwhile, and keeps its complex table.
        return complex_rotation(x, table, **options) if table.is_complex() else rotate(x, table)

    def convert_table(module: Any, arguments: Any, table: Tensor) -> Tensor:
        latest["table"] = real_table(table)
        return latest["table"]

    @functools.wraps(full_step)
    def step(hidden_states: Tensor, timestep: Tensor, **rest: Any) -> Any:
        cache = rest.get("kv_cache")
        if rest.get("kv_cache_mode") == "cached" and cache in tables:
            return (
                cached_step(transformer, blocks, hidden_states, timestep, tables[cache], cache),
            )
        output = full_step(hidden_states=hidden_states, timestep=timestep, **rest)
        if rest.get("kv_cache_mode") == "extract":
            _compact(cache)
        unpadded = rest.get("encoder_hidden_states_mask") is None
        if cache is not None and unpadded and len(rest["img_shapes"][0]) == 1:
            tables[cache] = latest["table"][-hidden_states.shape[1] :]
        return output

    with (
        transformer.pos_embed.register_forward_hook(convert_table),
        patch.object(source, "apply_rotary_emb_qwen", rotation),
        patch.object(transformer, "forward", step),
    ):
        yield


def _compact(cache: Any) -> None:
    """Inductor drops the model's own copies, so the prefix would pin every token's K and V."""
    for layer in cache.layer_caches:
        layer.store(*(part.clone(memory_format=torch.contiguous_format) for part in layer.get()))


def cached_step(
    transformer: Any, blocks: Blocks, latents: Tensor, timestep: Tensor, table: Tensor, cache: Any
) -> Tensor:
    """A step on the image's tokens alone.

    The model's own lays out the text and positions again, in Python and with the GPU waiting,
    and then drops the text.
    """
    hidden = transformer.img_in(latents)
    time = transformer.time_text_embed(timestep.to(hidden.dtype), hidden)
    hidden = blocks(transformer, hidden, transformer.modulation(time), table, cache)
    return transformer.proj_out(transformer.norm_out(hidden, time))


def _own_blocks(
    transformer: Any, hidden: Tensor, modulation: Tensor, table: Tensor, cache: Any
) -> Tensor:
    for index, block in enumerate(transformer.transformer_blocks):
        hidden = block(
            hidden, modulation, table, layer_cache=cache.get_layer(index), kv_cache_mode="cached"
        )
    return hidden


def real_table(table: Tensor) -> Tensor:
    """[tokens, pairs] complex turns as [tokens, 2, channels]: (cos, cos) and (−sin, sin)."""
    cos = torch.stack([table.real, table.real], -1).flatten(1)
    sin = torch.stack([-table.imag, table.imag], -1).flatten(1)
    return torch.stack([cos, sin], 1)


def rotate(x: Tensor, table: Tensor) -> Tensor:
    """The rotary embedding in real numbers, which Inductor can fuse with the norm before it."""
    partner = x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    return (x.float() * table[:, None, 0] + partner.float() * table[:, None, 1]).to(x.dtype)
