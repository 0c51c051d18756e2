"""The workload: which matrices are packed, and by whom."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from msgspec import Meta
from torch import Tensor

from runner import BadInput, Case, Problem, Sizes, Workload
from runner.kernels.nvfp4 import reference

from ..common.options import Text, checks_options
from . import packers
from .activations import matrix_shapes, read_matrix
from .check import judge
from .video import linear_inputs

OUTLIER_SHARE = 0.01
OUTLIER_GAIN = 50


class Nvfp4Pack(Workload):
    @checks_options
    def __init__(
        self,
        convention: Literal["comfy", "torchao"] = "comfy",
        include_scale: bool = False,
        distribution: Literal["gaussian", "outliers"] = "gaussian",
        activations: Text | None = None,
        # The layers of an nn.Sequential have names that YAML reads as numbers.
        tensors: str
        | int
        | float
        | Annotated[list[str | int | float], Meta(min_length=1)]
        | None = None,
    ) -> None:
        self.convention, self.distribution = convention, distribution
        self.include_scale = include_scale
        self.activations = None if activations is None else Path(activations)
        listed = tensors if isinstance(tensors, list) else [tensors]
        self.tensors = [str(name) for name in listed if name is not None]
        if self.tensors and not self.activations:
            raise BadInput("workload.tensors picks from a file: add workload.activations=FILE")
        #: The file's tensor for the current case, which is built many times.
        self._read: dict[str, Tensor] = {}

    def problems(self, sizes: Sizes) -> Sequence[Problem]:
        if self.activations:
            named = matrix_shapes(self.activations, self.tensors or None)
        elif sizes.params and not sizes.shapes:
            named = linear_inputs(sizes.params)
        else:
            return super().problems(sizes)
        return [Problem(shape, self.precision, name) for name, shape in named.items()]

    def implementations(self) -> dict[str, Any]:
        return {
            "reference": packers.Reference(self.convention),
            "ours": partial(packers.Ours, self.convention),
            **packers.installed_libraries(),
        }

    def case(self, problem: Problem) -> Case:
        x = self._matrix(problem)
        scale = reference.tensor_scale(x)
        written = sum(map(math.prod, reference.packed_shapes(x.shape, self.convention)))
        # No block can be packed before the tensor scale is known, so that takes a pass of its own.
        passes = 2 if self.include_scale else 1
        return Case(
            inputs=(x, None if self.include_scale else scale),
            check=partial(judge, x=x, scale=scale, convention=self.convention),
            bytes=passes * x.nbytes + written,
        )

    def _matrix(self, problem: Problem) -> Tensor:
        if self.activations:
            if problem.name not in self._read:
                self._read.clear()
                matrix = read_matrix(self.activations, problem.name)
                self._read[problem.name] = matrix.to(self.device, self.dtype)
            return _rolled(self._read[problem.name])
        x = torch.randn(problem.shape, dtype=self.dtype, device=self.device)
        if self.distribution == "outliers":
            columns = x.shape[1]
            x[:, torch.randperm(columns)[: math.ceil(OUTLIER_SHARE * columns)]] *= OUTLIER_GAIN
        return x


def _rolled(x: Tensor) -> Tensor:
    """The same blocks in other places, so that no earlier output fits."""
    rows, columns = x.shape
    # Rolling a ragged row would regroup its blocks.
    blocks = 1 if columns % reference.BLOCK else columns // reference.BLOCK
    down, across = divmod(int(torch.randint(rows * blocks, (), device="cpu")), blocks)
    return x.roll((down, across * reference.BLOCK), (0, 1))
