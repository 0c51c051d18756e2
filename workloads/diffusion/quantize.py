"""Calibration, and the replacement of linears by quantized ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from runner import BadInput
from runner.kernels.linears import Fp8Linear, Fp8RowLinear

from . import structure
from .layers import Nvfp4Linear

ROWS_PER_CALL = 64
#: The exponents s tried in λ = max|x|^s / max|W|^(1−s). None is no smoothing.
STRENGTHS = (None, 0.25, 0.5, 0.75)
#: The share of layers that stay in FP8 when the user names neither patterns nor a count.
SAFETY_SHARE = 1 / 32


class Inputs:
    """What calibration saw going into one linear."""

    def __init__(self) -> None:
        self.maxima: list[Tensor] = []
        self.samples: list[Tensor] = []

    def record(self, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        rows = arguments[0].reshape(-1, arguments[0].shape[-1])
        self.maxima.append(rows.abs().amax(0).float())
        # An odd stride, so that the sample is not one column of the image.
        self.samples.append(rows[:: len(rows) // ROWS_PER_CALL | 1].clone())

    @property
    def amax(self) -> Tensor:
        """The largest magnitude of each channel."""
        return torch.stack(self.maxima).amax(0)

    def halves(self) -> tuple[Tensor, Tensor]:
        """Channel maxima from the earlier calls, and rows from the later ones."""
        middle = len(self.maxima) // 2
        return torch.stack(self.maxima[: middle or 1]).amax(0), torch.cat(self.samples[middle:])


@torch.no_grad()
def calibrate(layers: Mapping[str, nn.Linear], run: Callable[[], int]) -> dict[str, Inputs]:
    """Watch `run`, which returns how many steps it took. Layers that miss steps are left out."""
    seen = {name: Inputs() for name in layers}
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(seen[name].record))
        steps = run()
    seen = {name: inputs for name, inputs in seen.items() if len(inputs.maxima) >= steps}
    for name, inputs in seen.items():
        if not inputs.amax.isfinite().all():
            raise BadInput(f"the bf16 model feeds NaN or infinity to {name}: check its weights")
    return seen


@torch.no_grad()
def quantize(
    transformer: nn.Module,
    seen: Mapping[str, Inputs],
    precision: str,
    rank: int = 128,
    safety: Sequence[str] = (),
    safety_worst: int | None = None,
    scaling: str = "tensor",
) -> None:
    """Replace the calibrated linears in place."""
    in_fp8 = set(seen)
    if precision == "nvfp4":
        in_fp8 = structure.matching(safety, seen)
        if safety_worst is None:
            safety_worst = 0 if safety else round(len(seen) * SAFETY_SHARE)
        fitted = {
            name: fit_nvfp4(transformer.get_submodule(name), inputs, rank)
            for name, inputs in seen.items()
            if name not in in_fp8
        }
        worst_first = sorted(fitted, key=lambda name: fitted[name][1], reverse=True)
        in_fp8.update(worst_first[:safety_worst])
        for name in worst_first[safety_worst:]:
            transformer.set_submodule(name, fitted[name][0])
    fp8 = Fp8RowLinear if scaling == "row" else Fp8Linear
    for name in in_fp8:
        layer = transformer.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        transformer.set_submodule(name, fp8.fit(layer.weight, layer.bias, seen[name].amax))


@torch.no_grad()
def fit_nvfp4(
    layer: nn.Module, inputs: Inputs, rank: int, strengths: Sequence[float | None] = STRENGTHS
) -> tuple[Nvfp4Linear, float]:
    """The layer with the smoothing that best keeps its output, and its relative error."""
    assert isinstance(layer, nn.Linear)

    def fit(amax: Tensor, strength: float | None) -> Nvfp4Linear:
        divisors = smoothing(amax, layer.weight, strength)
        return Nvfp4Linear.fit(layer.weight, layer.bias, amax, divisors, rank)

    # Judged on the rows that set the maxima, strong smoothing looks better than it is.
    amax, rows = inputs.halves()
    exact = linear(rows.float(), layer.weight.float())
    target = exact if layer.bias is None else exact + layer.bias
    misses = torch.stack([(fit(amax, strength)(rows) - target).norm() for strength in strengths])
    error = float(misses.min() / exact.norm().clamp(min=1e-30))
    return fit(inputs.amax, strengths[int(misses.argmin())]), error


def smoothing(input_amax: Tensor, weight: Tensor, strength: float | None) -> Tensor:
    """Per-channel divisors that move the activations' outliers into the weight."""
    if strength is None:
        return torch.ones_like(input_amax)

    def relative(amax: Tensor) -> Tensor:
        # The floor keeps a channel that was quiet in calibration from being blown up later.
        return (amax / amax.max().clamp(min=1e-30)).clamp(min=1e-4)

    weight_amax = weight.abs().amax(0).float()
    return relative(input_amax) ** strength / relative(weight_amax) ** (1 - strength)
