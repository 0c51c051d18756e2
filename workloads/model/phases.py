"""A model's cases: `prefill` and `decode`, or `forward`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from . import steps
from .sources import Inputs, Pretrained, Source

#: Enough to see how far rounding can move one position, and enough for a perplexity.
_POSITIONS, _POSITIONS_OF_QUANTIZED = 512, 2048
_SHORTEST_SAMPLE, _LONGEST_SAMPLE = 32, 2048
_SEVERAL_CALLS = 4
#: After a long context, the latest tokens weigh too little to show that a cache lacks them.
_SHORT_CONTEXT = 2


@dataclass(frozen=True, eq=False)
class Phase:
    """One pass of the model, at one size. This class is the case `forward`."""

    source: Source
    stock: nn.Module
    batch: int
    length: int
    device: torch.device
    dtype: torch.dtype
    seed: int
    is_quantized: bool

    def draw(self) -> Inputs:
        return self._on_device(self._inputs(self.batch, self.length))

    def step(self, model: nn.Module) -> steps.Step:
        return self.all_positions(model)

    def all_positions(self, model: nn.Module) -> steps.Step:
        if not isinstance(self.source, Pretrained):
            return steps.Step(model)
        return (steps.AllPositions if self.source.generates else steps.Encode)(model)

    @property
    def work(self) -> dict[str, int]:
        if isinstance(self.source, Pretrained) and self.source.main_input == "input_ids":
            return {"tokens_per_call": self.batch * self.length}
        return {"samples_per_call": self.batch}

    def outputs(self, step: steps.Step, run: Callable[..., Any]) -> list[Any]:
        """Of the same few calls for every row. `run` is `step` under some runtime."""
        return [_kept(run(*each.args, **each.kwargs)) for each in self._calls]

    @cached_property
    def samples(self) -> list[Inputs]:
        """For `all_positions`."""
        source = self.source
        if not (isinstance(source, Pretrained) and source.generates):
            return self._calls
        length = min(max(self.length, _SHORTEST_SAMPLE), _LONGEST_SAMPLE, source.longest or 2**31)
        wanted = _POSITIONS_OF_QUANTIZED if self.is_quantized else _POSITIONS
        batch = math.ceil(wanted / length) if source.main_input == "input_ids" else 2
        with self._seeded():
            return [self._on_device(self._inputs(batch, length))]

    @cached_property
    def _calls(self) -> list[Inputs]:
        with self._seeded():
            is_small = self.batch < _SEVERAL_CALLS
            return [self.draw() for _ in range(_SEVERAL_CALLS if is_small else 1)]

    def _inputs(self, batch: int, length: int, decoded: int | None = None) -> Inputs:
        inputs, source = self.source.draw(batch, length), self.source
        if isinstance(source, Pretrained) and source.generates and source.config.is_encoder_decoder:
            tokens = source.tokens(batch, decoded or length)
            tokens[:, 0] = getattr(source.config, "decoder_start_token_id", None) or 0
            inputs.kwargs["decoder_input_ids"] = tokens
        return inputs

    def _on_device(self, inputs: Inputs) -> Inputs:
        return inputs.to(self.device, self.dtype)

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed + 1)
            yield


class Prefill(Phase):
    def draw(self) -> Inputs:
        return self._on_device(self._inputs(self.batch, self.length, decoded=1))

    def step(self, model: nn.Module) -> steps.Step:
        return steps.Prefill(model, self.stock)


@dataclass(frozen=True, eq=False)
class Decode(Phase):
    source: Pretrained

    def __post_init__(self) -> None:
        self._passage  # noqa: B018 (Drawn now, as fake tensors may be in use later.)

    def draw(self) -> Inputs:
        return Inputs((self.source.next_tokens(self.batch).to(self.device),))

    def step(self, model: nn.Module) -> steps.Step:
        return steps.Decode(model, self.stock, self._passage[0].kwargs, self.length)

    @property
    def work(self) -> dict[str, int]:
        return {"tokens_per_call": self.batch}

    def outputs(self, step: steps.Step, run: Callable[..., Any]) -> list[Any]:
        """Several steps in a row, which go wrong if the cache doesn't follow them."""
        assert isinstance(step, steps.Decode)
        tokens = [token.contiguous() for token in self._passage[1].split(1, dim=1)]
        step.restore()
        logits = [run(token).clone() for token in tokens]
        step.start_from(_SHORT_CONTEXT)
        after_few = [run(token).clone() for token in tokens]
        step.restore()
        return [torch.cat(logits, 1), torch.cat(after_few, 1)]

    @cached_property
    def _passage(self) -> tuple[Inputs, Tensor]:
        """The context, and the tokens that follow it."""
        more = min(steps.CHECKED_STEPS, (self.source.longest or 2**31) - self.length)
        with self._seeded():
            inputs = self._on_device(self._inputs(self.batch, self.length + more))
        ends = {k: v[:, : self.length] for k, v in inputs.kwargs.items() if k.endswith("input_ids")}
        decoded = inputs.kwargs.get("decoder_input_ids", inputs.kwargs.get("input_ids"))
        assert decoded is not None
        return Inputs(kwargs=inputs.kwargs | ends), decoded[:, self.length :]


PHASES = {"forward": Phase, "prefill": Prefill, "decode": Decode}


def _kept(output: Any) -> Any:
    """A graph's next replay overwrites its outputs."""
    return tree_map_only(Tensor, Tensor.clone, output)
