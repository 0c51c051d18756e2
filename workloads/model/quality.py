"""How close a row must stay to the unchanged model. The limits are measured on that model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from runner import Findings, progress

from .closeness import Gap, logits_gap, perplexity, plain_gap
from .copies import rounded, widened
from .phases import Phase
from .sources import Pretrained

#: Two right models each err by their rounding, and an unlucky input by more.
_OVER_ROUNDING, _OVER_QUANTIZING = 3, 2
#: The worst of many positions scatters more than their mean does.
_AT_THE_WORST = 2
_LEAST_TOLERANCE = 1e-4
#: Logits that are all zero err by 1.
_MOST_TOLERANCE = 0.9


@dataclass(frozen=True)
class Limit:
    """From how far a right variant of the model is off."""

    usual: Gap
    factor: float
    #: What made that variant.
    cause: str

    def over(self, positions: int) -> float:
        """Few positions may all be like the worst one."""
        error, worst = self.usual.error, max(self.usual.worst, self.usual.error)
        overall = min(self.factor * error, _MOST_TOLERANCE)
        return max(overall + self.factor * (worst - error) / math.sqrt(positions), _LEAST_TOLERANCE)

    @property
    def doubt(self) -> str:
        if self.factor * self.usual.error < _MOST_TOLERANCE:
            return ""
        return (
            f"{self.cause} moves this model's outputs by {self.usual.error:.2g}, which would hide "
            "a fault. Try trained weights, fewer workload.layers or a wider precision."
        )

    def judge(self, gap: Gap, what: str) -> str:
        most = self.over(gap.positions)
        if gap.positions == 1 or gap.error <= most:
            most, gap = _AT_THE_WORST * self.over(1), gap._replace(error=gap.worst)
        if gap.error <= most or (self.doubt and math.isfinite(gap.error)):
            return ""
        if math.isinf(gap.error):
            return f"{what} are NaN or infinite, or have another shape than the unchanged model's."
        return (
            f"{what} are off by {gap.error:.2g}; the limit is {most:.2g}, as {self.cause} moves "
            f"them by {self.usual.error:.2g}."
        )


class Quality:
    """For one size. All of its phases share it."""

    def __init__(self, phase: Phase, precision: str) -> None:
        progress("measuring the model's own rounding")
        self.phase, stock = phase, phase.stock
        self.expected = self._all_positions(stock)
        self.has_logits = isinstance(phase.source, Pretrained) and isinstance(
            self.expected[0], Tensor
        )
        wide = torch.float64 if phase.dtype == torch.float32 else torch.float32
        exact = self._all_positions(widened(stock, wide), wide)
        own = "bf16" if phase.is_quantized else precision
        self.limits = {own: Limit(self.gap(self.expected, exact), _OVER_ROUNDING, f"{own} itself")}
        del exact
        if phase.is_quantized:
            usual = self.gap(self._all_positions(rounded(stock, precision)), self.expected)
            coarse = Limit(usual, _OVER_QUANTIZING, f"plain rounding to {precision}")
            self.limits[precision] = max(coarse, self.limits[own], key=lambda limit: limit.over(99))

    def gap(self, got: Sequence[Any], expected: Sequence[Any]) -> Gap:
        return logits_gap(got, expected) if self.has_logits else plain_gap(got, expected)

    def compare(self, precision: str, got: Any, expected: Any) -> Findings:
        """For the output of one call."""
        gap = self.gap([got], [expected])
        return Findings(wrong=self.limits[precision].judge(gap, "The logits"), error=gap.error)

    def of_runtime(self, precision: str, got: Sequence[Any], expected: Sequence[Any]) -> Findings:
        """For `Phase.outputs`."""
        what = "The logits of several calls" if self.has_logits else "The outputs"
        gaps = (self.gap([ours], [theirs]) for ours, theirs in zip(got, expected, strict=True))
        wrong = next(filter(None, (self.limits[precision].judge(gap, what) for gap in gaps)), "")
        return replace(self._findings(self.gap(got, expected)), wrong=wrong)

    def of_model(self, precision: str, model: nn.Module) -> Findings:
        """Over all positions, in eager mode."""
        got = self.expected if model is self.phase.stock else self._all_positions(model)
        gap, source = self.gap(got, self.expected), self.phase.source
        what = "The logits over all positions" if self.has_logits else "The outputs"
        found = replace(self._findings(gap), wrong=self.limits[precision].judge(gap, what))
        is_language_model = source.generates and not self.phase.stock.config.is_encoder_decoder  # type: ignore[union-attr]
        if is_language_model and source.weights == "trained" and math.isfinite(gap.error):
            assert isinstance(source, Pretrained)
            tokens = self.phase.samples[0].kwargs["input_ids"]
            metrics = {"perplexity": perplexity(got[0], tokens)} if source.has_text else {}
            return replace(found, metrics={**found.metrics, **metrics})
        return found

    def _findings(self, gap: Gap) -> Findings:
        if not math.isfinite(gap.error):
            return Findings()
        metrics = {"kl": gap.kl, "top1_pct": gap.top1_pct} if self.has_logits else {}
        return Findings(error=gap.error, metrics=metrics)

    @torch.no_grad()
    def _all_positions(self, model: nn.Module, dtype: torch.dtype | None = None) -> list[Any]:
        step = self.phase.all_positions(model)
        samples = (
            each.to(self.phase.device, dtype or self.phase.dtype) for each in self.phase.samples
        )
        return [step(*each.args, **each.kwargs) for each in samples]


def training_tolerances(phase: Phase) -> dict[Any, float]:
    """For `Case.tolerance`: that of the output, and of each weight's gradient."""
    progress("measuring the model's own rounding")
    inputs, wide = phase.draw(), torch.float64 if phase.dtype == torch.float32 else torch.float32

    def outcome(model: nn.Module, dtype: torch.dtype) -> tuple[Any, dict[str, Tensor | None]]:
        step, given = phase.step(model), inputs.to(phase.device, dtype)
        output = step(*given.args, **given.kwargs)
        ends = [t for t in torch.utils._pytree.tree_leaves(output) if getattr(t, "grad_fn", None)]
        generator = torch.Generator(phase.device).manual_seed(0)
        incoming = [torch.randn(t.shape, generator=generator, device=t.device).to(t) for t in ends]
        weights = {n: w for n, w in step.named_parameters() if w.requires_grad}
        found = torch.autograd.grad(ends, list(weights.values()), incoming, allow_unused=True)
        names = (n.replace("parametrizations.", "").removesuffix(".original") for n in weights)
        return output, dict(zip(names, found, strict=True))

    limit: Callable[[Any, Any], float] = lambda got, exact: max(  # noqa: E731
        _OVER_ROUNDING * plain_gap(got, exact).error, _LEAST_TOLERANCE, torch.finfo(phase.dtype).eps
    )
    output, gradients = outcome(phase.stock, phase.dtype)
    exact, exact_gradients = outcome(widened(phase.stock, wide), wide)
    count = len(output) if isinstance(output, tuple | list | dict) else 1
    tolerances: dict[Any, float] = dict.fromkeys(range(count), limit(output, exact))
    return tolerances | {
        f"grad_{name}": limit(gradient, exact_gradients.get(name, gradient))
        for name, gradient in gradients.items()
    }
