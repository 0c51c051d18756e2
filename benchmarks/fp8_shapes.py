"""Random GEMM shapes with the proportions of language and image models."""

from __future__ import annotations

import random

#: The cost model was fitted on the presets and on other seeds, never on this one.
HELD_OUT_SEED = 0
_WIDTHS = (2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192)


def random_shapes(count: int = 20, seed: int = HELD_OUT_SEED) -> list[tuple[int, int, int]]:
    """M is log-uniform up to 8192, in multiples of 4, which cuBLAS needs for block scales."""
    draw, shapes = random.Random(seed), []
    for _ in range(count):
        width = draw.choice(_WIDTHS)
        hidden = 256 * round(width * draw.uniform(2.5, 4) / 256)
        qkv = width + draw.choice((1024, 2048, 2 * width))
        layers = [(qkv, width), (width, width), (2 * hidden, width), (width, hidden)]
        shapes.append((4 * round(2048 ** draw.random()), *draw.choice(layers)))
    return shapes
