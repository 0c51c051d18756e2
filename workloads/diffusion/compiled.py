"""The accelerated rows: torch.compile on each block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from . import qwen, structure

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
        if type(transformer).__name__ == qwen.TRANSFORMER:
            # The hand-written kernels round less often than eager mode does.
            may_fuse = compiler == "inductor" and not emulate_casts
            undo.enter_context(qwen.rewritten(transformer, may_fuse))
        options = _inductor_options(emulate_casts) if compiler == "inductor" else None
        for block in structure.blocks(transformer).values():
            block.compile(backend=compiler, dynamic=False, options=options)
        yield


def _inductor_options(emulate_casts: bool) -> dict[str, Any]:
    options = {"emulate_precision_casts": emulate_casts}
    if torch.__version__ < "2.13":
        # In 2.11 this analysis raises a TypeError when it joins a cached prefix to rotated keys.
        options["triton.coalesce_tiling_analysis"] = False
    return options
