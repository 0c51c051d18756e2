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

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        #: Of a leader: the layers that its parent calls next, and by name those that it may.
        self.followers: list[Any] = []
        self.names: list[str] = []
        #: Of a follower: an input, its version, and the output that the leader has computed for it.
        self.ready: tuple[Tensor, int, Tensor] | None = None

    def find_followers(self, parent: nn.Module, _: object) -> None:
        """Only within the parent's `forward` is it known that they get the same input."""
        layers: list[Any] = [parent._modules[name] for name in self.names]
        self.followers = [m for m in layers if type(m) is self.kind and not m._forward_pre_hooks]


def _version(x: Tensor) -> int:
    return 0 if torch.compiler.is_compiling() or x.is_inference() else x._version


class ModelLinear(QuantizedLinear):
    in_features: int
    out_features: int

    def __init__(self, bias: Tensor | None = None, **buffers: Tensor) -> None:
        super().__init__(bias, **buffers)
        self.handover = _Handover(type(self))
        # Models read its type and device. It also makes a plain model refuse this one's
        # checkpoint, where it would keep its random weights.
        self.register_buffer("weight", self.codes.new_empty(0, 0, dtype=torch.bfloat16))

    def lead(self, followers: list[str], parent: nn.Module) -> None:
        """From now on it also computes the outputs of those siblings, when `parent` calls it."""
        self.handover.names = followers
        parent.register_forward_pre_hook(self.handover.find_followers)

    def forward(self, x: Tensor) -> Tensor:
        handover = self.handover
        ready, handover.ready = handover.ready, None
        if ready is not None and ready[0] is x and ready[1] == _version(x):
            return ready[2]
        if x.shape[-1] != self.in_features:
            raise ValueError(f"the layer takes {self.in_features} features, not {x.shape[-1]}")
        followers, handover.followers = handover.followers, []
        outputs = self.outputs(x, (self, *followers))
        if followers:
            version = _version(x)
            for place, follower in enumerate(followers, 1):
                follower.handover.ready = x, version, outputs[place]
        return outputs[0]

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
