"""What a transformer is made of: its blocks, the linears in them, and an audit of their types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import nn

from runner import BadInput
from runner.kernels.linears import Fp8Linear, Fp8RowLinear, QuantizedLinear

from .layers import Nvfp4Linear

#: cuBLAS needs rows of 16 bytes, which is 32 FP4 codes.
WIDTH_MULTIPLE = 32


def blocks(transformer: nn.Module) -> dict[str, nn.Module]:
    """The members of the transformer's own lists of layers that hold attention."""

    def attends(layer: nn.Module) -> bool:
        names = (type(module).__name__ for module in layer.modules())
        return any("Attention" in name or "Attn" in name for name in names)

    found = {
        f"{name}.{index}": layer
        for name, layers in transformer.named_children()
        if isinstance(layers, nn.ModuleList)
        for index, layer in enumerate(layers)
        if attends(layer)
    }
    if not found:
        raise BadInput(f"{type(transformer).__name__} has no list of attention blocks")
    return found


def block_linears(transformer: nn.Module) -> dict[str, nn.Module]:
    return {
        name: module
        for prefix, block in blocks(transformer).items()
        for name, module in block.named_modules(prefix=prefix)
        if isinstance(module, nn.Linear | QuantizedLinear)
    }


def quantizable(transformer: nn.Module) -> dict[str, nn.Linear]:
    return {
        name: layer
        for name, layer in block_linears(transformer).items()
        # A subclass computes something else.
        if type(layer) is nn.Linear
        and layer.in_features % WIDTH_MULTIPLE == layer.out_features % WIDTH_MULTIPLE == 0
    }


def matching(patterns: Sequence[str], names: Collection[str]) -> set[str]:
    matched: set[str] = set()
    for pattern in patterns:
        found = {name for name in names if fnmatchcase(name, pattern)}
        if not found:
            raise BadInput(
                f"workload.safety pattern {pattern!r} matches no layer: patterns are globs over "
                f"whole names such as {', '.join(list(names)[-2:])}"
            )
        matched |= found
    return matched


@dataclass(frozen=True)
class Audit:
    """Counts of the linears inside blocks, by what they really store."""

    blocks: int
    fp8: int
    nvfp4: int
    bf16: int
    #: Quantized layers whose matmul is not on tensor cores of their precision.
    emulated_fp8: int
    emulated_nvfp4: int
    #: The largest of the low-rank branches.
    rank: int
    #: Of the whole transformer.
    weight_bytes: int
    #: Whether the FP8 layers have a scale per row.
    row_scales: bool = False
    #: What multiplies in the FP8 layers.
    fp8_gemm: str = ""

    @property
    def emulated(self) -> bool:
        return bool(self.emulated_fp8 or self.emulated_nvfp4)


def audit(transformer: nn.Module, precision: str) -> Audit:
    """Count the layers. A wrong stored type, or no layer in `precision`, is an error."""
    kinds: Counter[str] = Counter()
    emulated: Counter[str] = Counter()
    rank, row_scales, gemms = 0, False, set()
    for name, layer in block_linears(transformer).items():
        kind, types = "bf16", {"weight": torch.bfloat16}
        if isinstance(layer, QuantizedLinear):
            kind, types = layer.kind.partition("_")[0], layer.types
            emulated[kind] += not layer.native
            row_scales |= isinstance(layer, Fp8RowLinear)
        if isinstance(layer, Fp8Linear):
            gemms.add(("ours" if layer.uses_ours else "cublas") if layer.native else "fp32")
        kinds[kind] += 1
        for key, dtype in types.items():
            if (stored := getattr(layer, key).dtype) != dtype:
                raise BadInput(f"{name}.{key} is stored as {stored}, and should be {dtype}")
        if isinstance(layer, Nvfp4Linear):
            rank = max(rank, len(layer.down))
    if not kinds[precision]:
        raise BadInput(
            f"no layer is in {precision} ({dict(kinds)}): it takes linears inside the blocks, "
            f"with widths in multiples of {WIDTH_MULTIPLE}, that are not safety layers"
        )
    return Audit(
        blocks=len(blocks(transformer)),
        fp8=kinds["fp8"],
        nvfp4=kinds["nvfp4"],
        bf16=kinds["bf16"],
        emulated_fp8=emulated["fp8"],
        emulated_nvfp4=emulated["nvfp4"],
        rank=rank,
        weight_bytes=sum(tensor.nbytes for tensor in transformer.state_dict().values()),
        row_scales=row_scales,
        fp8_gemm="+".join(sorted(gemms)),
    )
