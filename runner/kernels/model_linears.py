"""The layers of `quantize_model`. They pick a kernel by the input's rows, and can be joined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from runner.kernels.linears import Fp8RowLinear, QuantizedLinear
from runner.kernels.nvfp4.pack import nvfp4_pack
from runner.kernels.weight_only.arrangement import nvfp4_arrange
from runner.kernels.weight_only.function import products

#: Up to here, reading the weight is all the work, and rounding the input would only add a launch.
FEW_ROWS = 64


class _Handover:
    """Passes work between joined layers. A module's own attributes are slow to set."""

    def __init__(self) -> None:
        #: Only within its parent's `forward` is it known that the followers get the same input.
        self.may_lead = False
        #: An input, and the output that the leader has computed for it.
        self.ready: tuple[Tensor, Tensor] | None = None

    def allow(self, *_: object) -> None:
        self.may_lead = True


class ModelLinear(QuantizedLinear):
    def __init__(self, bias: Tensor | None = None, **buffers: Tensor) -> None:
        super().__init__(bias, **buffers)
        self.handover = _Handover()
        self.followers: tuple[Any, ...] = ()

    def lead(self, followers: Sequence[ModelLinear], parent: nn.Module) -> None:
        """From now on it also computes their outputs, when `parent` calls it."""
        self.followers = tuple(followers)
        parent.register_forward_pre_hook(self.handover.allow)

    def forward(self, x: Tensor) -> Tensor:
        handover = self.handover
        ready, handover.ready = handover.ready, None
        if ready is not None and ready[0] is x:
            return ready[1]
        followers, handover.may_lead = self.followers if handover.may_lead else (), False
        own, *others = self.outputs(x, (self, *followers))
        for follower, output in zip(followers, others, strict=True):
            follower.handover.ready = x, output
        return own

    def outputs(self, x: Tensor, layers: Sequence[Any]) -> list[Tensor]:
        """Of these layers, in one launch."""
        if x.dtype != torch.bfloat16:
            return [y.to(x.dtype) for y in self.outputs(x.bfloat16(), layers)]
        fields: list[Tensor | None] = []
        for layer in layers:
            held = layer._buffers  # Several times as quick as its attributes.
            fields += held["codes"], held["weight_scale"], held["bias"]
        return products(x.contiguous(), fields)


class Fp8ModelLinear(ModelLinear, Fp8RowLinear):
    """With many rows, the input is rounded to FP8 too, once for all the joined layers."""

    def outputs(self, x: Tensor, layers: Sequence[Any]) -> list[Tensor]:
        if x.numel() <= FEW_ROWS * x.shape[-1]:
            return super().outputs(x, layers)
        rounded, rows = self.rounded(x), x.shape[:-1]
        return [layer.multiply(*rounded).to(x.dtype).view(*rows, -1) for layer in layers]


class Nvfp4ModelLinear(ModelLinear):
    kind = "nvfp4_weights"
    types: ClassVar = {"codes": torch.int32, "weight_scale": torch.float32}

    @classmethod
    def fit(cls, weight: Tensor, bias: Tensor | None) -> Nvfp4ModelLinear:
        codes, scales = nvfp4_arrange(*nvfp4_pack(weight.contiguous()))
        return cls(bias, codes=codes, weight_scale=scales)
