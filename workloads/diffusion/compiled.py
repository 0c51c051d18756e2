"""The accelerated rows: torch.compile on each block, the same for every precision."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from workloads.diffusion import structure

#: One graph for each size, each mix of layer kinds in a block, and the first and later steps.
MOST_GRAPHS = 256


@contextmanager
def accelerated(transformer: nn.Module, compiler: str, emulate_casts: bool) -> Iterator[None]:
    """Blocks share their compiled code, so compiling takes as long for 32 blocks as for one."""
    with ExitStack() as undo:
        undo.callback(torch.compiler.reset)
        undo.enter_context(
            # Past its limit Dynamo would quietly run the remaining blocks eagerly.
            torch._dynamo.config.patch(
                recompile_limit=MOST_GRAPHS, fail_on_recompile_limit_hit=True
            )
        )
        if type(transformer).__name__ == "QwenImage21Transformer2DModel":
            undo.enter_context(_real_rotary(transformer))
        options = {"emulate_precision_casts": emulate_casts} if compiler == "inductor" else None
        for block in structure.blocks(transformer).values():
            block.compile(backend=compiler, dynamic=False, options=options)
        yield


@contextmanager
def _real_rotary(transformer: nn.Module) -> Iterator[None]:
    """Inductor can't fuse complex numbers, so hand Qwen's blocks the same rotation in reals."""
    source = sys.modules[type(transformer).__module__]
    original = source.apply_rotary_emb_qwen

    def apply(x: Tensor, table: Tensor, **options: Any) -> Tensor:
        # The bf16 reference may run meanwhile, and keeps its complex table.
        return original(x, table, **options) if table.is_complex() else rotate(x, table)

    positions = transformer.get_submodule("pos_embed")
    with (
        positions.register_forward_hook(lambda module, arguments, table: real_table(table)),
        patch.object(source, "apply_rotary_emb_qwen", apply),
    ):
        yield


def real_table(table: Tensor) -> Tensor:
    """[tokens, pairs] complex turns as [tokens, 2, channels]: (cos, cos) and (−sin, sin)."""
    cos = torch.stack([table.real, table.real], -1).flatten(1)
    sin = torch.stack([-table.imag, table.imag], -1).flatten(1)
    return torch.stack([cos, sin], 1)


def rotate(x: Tensor, table: Tensor) -> Tensor:
    """Turn each pair of channels of [batch, tokens, heads, channels]."""
    partner = x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    return (x.float() * table[:, None, 0] + partner.float() * table[:, None, 1]).to(x.dtype)
