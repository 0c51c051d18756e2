"""Linears that take the same input, which the kernel before them writes in each form they need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from runner.kernels.linears import FP8, Fp8Linear

from . import expand_kernel
from .layers import Nvfp4Linear


class Forms(NamedTuple):
    """Room for one input. A form that no layer needs is None."""

    codes: Tensor | None
    #: One, which is given, or one for each row, which the kernel computes.
    scales: Tensor | None
    #: In bf16, for the low-rank branches.
    plain: Tensor | None
    #: [NVFP4 layers, tokens, width + rank]: each layer's own rounding, and then its branch.
    expanded: Tensor | None
    #: Of each NVFP4 layer's smoothing.
    reciprocals: Tensor | None
    input_scales: Tensor | None


def can_share(layers: Sequence[nn.Module]) -> bool:
    """The FP8 layers must round alike, and the NVFP4 ones be emulated and of one rank."""
    fp8 = [layer for layer in layers if isinstance(layer, Fp8Linear)]
    fp4 = [layer for layer in layers if isinstance(layer, Nvfp4Linear) and not layer.native]
    return (
        len(fp8) + len(fp4) == len(layers)
        and all(fp8[0].rounds_like(layer) for layer in fp8)
        and len({len(layer.down) for layer in fp4}) <= 1
    )


class SharedInput:
    def __init__(self, layers: Sequence[Fp8Linear | Nvfp4Linear]) -> None:
        self.layers = layers
        self.fp8 = next((layer for layer in layers if isinstance(layer, Fp8Linear)), None)
        self.fp4 = [layer for layer in layers if isinstance(layer, Nvfp4Linear)]
        self.per_row = self.fp8 is not None and self.fp8.per_row
        self.rank, self.reciprocals, self.input_scales = 0, None, None
        if self.fp4:
            downs, self.ups = zip(*(layer.branch() for layer in self.fp4), strict=True)
            self.downs, self.rank = torch.stack(downs).mT, len(downs[0])
            self.reciprocals = 1 / torch.stack([layer.smoothing for layer in self.fp4]).float()
            self.input_scales = torch.stack([layer.input_scale for layer in self.fp4])
            self.output_scales = [float(layer.output_scale) for layer in self.fp4]

    def room_for(self, x: Tensor, spare_rows: int = 0) -> Forms:
        (tokens, width), rows = x.shape, len(x) + spare_rows
        codes = scales = plain = expanded = None
        if self.fp8:
            codes = x.new_empty(rows, width, dtype=FP8)
            scales = (
                x.new_empty(rows, 1, dtype=torch.float32) if self.per_row else self.fp8.input_scale
            )
        if self.fp4:
            plain = torch.empty_like(x)
            expanded = x.new_empty(len(self.fp4), tokens, width + self.rank)
        return Forms(codes, scales, plain, expanded, self.reciprocals, self.input_scales)

    def outputs(self, forms: Forms, rows: Sequence[int]) -> list[Tensor]:
        """Each layer's, with so many rows. Those past the input's are left for the caller."""
        if self.rank:
            assert forms.plain is not None and forms.expanded is not None
            # One launch for all the layers, so that x comes from memory once.
            every = forms.plain.expand(len(self.fp4), -1, -1)
            torch.bmm(every, self.downs, out=forms.expanded[..., -self.rank :])
        return [
            self._in_fp8(layer, forms, count)
            if isinstance(layer, Fp8Linear)
            else self._in_fp4(layer, forms, count)
            for layer, count in zip(self.layers, rows, strict=True)
        ]

    def _in_fp8(self, layer: Fp8Linear, forms: Forms, rows: int) -> Tensor:
        assert forms.codes is not None and forms.scales is not None
        scales = forms.scales[:rows] if self.per_row else forms.scales
        return layer.multiply(forms.codes[:rows], scales)

    def _in_fp4(self, layer: Nvfp4Linear, forms: Forms, rows: int) -> Tensor:
        assert forms.expanded is not None
        index = self.fp4.index(layer)
        left, scale = forms.expanded[index], self.output_scales[index]
        weight = expand_kernel.weight(layer.codes, layer.block_scales, self.ups[index])
        output = left.new_empty(rows, len(weight))
        product = output[: len(left)]
        if layer.bias is None:
            product.addmm_(left, weight.T, beta=0, alpha=scale)
        else:
            torch.addmm(layer.bias, left, weight.T, alpha=scale, out=product)
        return output
