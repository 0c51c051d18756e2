"""The sizes, and a case for each."""

from __future__ import annotations

from functools import partial

import torch

from runner import BadInput, Case, Implementation, Problem, Sizes, Workload

from ..common.options import checks_options
from .inputs import Shape, draw, draw_plain
from .reference import TOLERANCES, judge, reference
from .rows import implementations

#: Where a few keys take most of a query's weight, single values of its gradient err the most.
GRADIENT_SLACK = 3


class Attention(Workload):
    @checks_options
    def __init__(self, causal: bool | None = None, outliers: bool = True) -> None:
        self.causal, self.outliers = causal, outliers

    def implementations(self) -> dict[str, Implementation]:
        return implementations(self.device, self.outliers)

    def problems(self, sizes: Sizes) -> list[Problem]:
        causal = sizes.params.get("causal", False) if self.causal is None else self.causal
        if not isinstance(causal, bool):
            raise BadInput(f"causal is {causal!r}. Use workload.causal=true or false.")
        traits = {"causal": causal, "gaussian": not self.outliers}
        name = ", ".join(trait for trait, applies in traits.items() if applies)
        return [Problem(tuple(shape_of(size)), self.precision, name) for size in sizes.shapes]

    def case(self, problem: Problem) -> Case:
        shape, causal = Shape(*problem.shape), problem.name.startswith("causal")
        type_name = "fp16" if problem.precision == "fp16" else "bf16"
        dtype = torch.float16 if type_name == "fp16" else torch.bfloat16
        if problem.mode == "forward":
            q, k, v = (draw if self.outliers else draw_plain)(shape, dtype, self.device)
        else:
            q, k, v = (x.requires_grad_() for x in draw_plain(shape, dtype, self.device))
        # A causal mask hides the keys beyond the last query from all.
        keys_read = min(shape.keys, shape.queries) if causal else shape.keys
        return Case(
            inputs=(q, k, v),
            fixed_range=True,  # Larger scores would magnify any rounding of q and k.
            kwargs={"causal": causal},
            reference=reference,
            compare=partial(judge, dtype=dtype, computes_in=problem.precision),
            tolerance=GRADIENT_SLACK * TOLERANCES[type_name],
            flops=shape.flops(causal),
            # Four products for the gradients, and the scores once more.
            backward_flops=2.5 * shape.flops(causal),
            bytes=2 * q.nbytes + 2 * k[:, :, :keys_read].nbytes,
        )


def shape_of(size: tuple[int, ...]) -> Shape:
    """A single number arrives repeated on every axis, and means that many tokens."""
    if len(set(size)) == 1:
        return Shape(batch=1, heads=32, kv_heads=32, queries=size[0], keys=size[0], width=128)
    shape = Shape(*size)
    if shape.heads % shape.kv_heads:
        raise BadInput(
            f"{shape.heads} heads can't share {shape.kv_heads} key-value heads evenly. "
            f"A size is {' x '.join(Shape._fields)}."
        )
    return shape
