"""What one timed call computes, for any model that takes the same inputs as the stock one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

#: Decoding steps beyond the context that a cache has room for.
CHECKED_STEPS = 8
#: Its name depends on the version of transformers.
_CACHE_KEYS = ("cache", "past_key_values")


class Step(nn.Module):
    """The model's own `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    #: Puts back the state that a call starts from.
    restore: Callable[[], None] | None = None
    state_bytes = 0


class Encode(Step):
    """A model of transformers without a decoder: its logits, or else all of its tensors."""

    def forward(self, **inputs: Any) -> Any:
        tensors = {k: v for k, v in self.model(**inputs).items() if isinstance(v, Tensor)}
        return tensors["logits"] if tensors.keys() == {"logits"} else tensors


class AllPositions(Step):
    """The logits at every position, as in training."""

    def forward(self, **inputs: Any) -> Tensor:
        return self.model(**inputs, use_cache=False).logits


class _Generating(Step):
    def __init__(self, model: nn.Module, stock: Any) -> None:
        """`stock` is the unchanged model, whose arguments any other must take."""
        super().__init__(model)
        taken = inspect.signature(stock.forward).parameters
        self.config = stock.config
        self.cache_key = next((key for key in _CACHE_KEYS if key in taken), _CACHE_KEYS[-1])
        self.options = {"use_cache": True} | (
            {"logits_to_keep": 1} if "logits_to_keep" in taken else {}
        )


class Prefill(_Generating):
    """Reads a prompt into a new cache, and gives the logits of the first token."""

    def forward(self, **inputs: Any) -> Tensor:
        output = self.model(**inputs, **self.options)
        self.cache = [v for k, v in output.items() if k in _CACHE_KEYS]  # Or a compiler drops it.
        return output.logits[:, -1:]


class Decode(_Generating):
    """One more token, with a cache of a fixed size."""

    def __init__(self, model: nn.Module, stock: Any, prompt: dict[str, Any], length: int) -> None:
        from transformers import EncoderDecoderCache, StaticCache

        super().__init__(model, stock)
        self.prompt, self.encoded = prompt, dict[str, Any]()
        self.cache = StaticCache(config=self.config, max_cache_len=length + CHECKED_STEPS)
        self.own_cache, self.tokens_key = self.cache, "input_ids"
        if self.config.is_encoder_decoder:
            from transformers import DynamicCache

            self.cache = EncoderDecoderCache(self.own_cache, DynamicCache(config=self.config))
            self.tokens_key = "decoder_input_ids"
        output = model(**prompt, **{self.cache_key: self.cache}, **self.options)
        if self.config.is_encoder_decoder:
            self.encoded = {"encoder_outputs": (output.encoder_last_hidden_state,)}
        self._fields = [(layer, dict(vars(layer))) for layer in self.own_cache.layers]
        self._tensors = [*_tensors_of(self.own_cache)]
        self._values = [tensor.clone() for tensor in self._tensors]
        self.state_bytes = sum(tensor.nbytes for tensor in self._tensors)

    def forward(self, tokens: Tensor) -> Tensor:
        inputs = {self.tokens_key: tokens, self.cache_key: self.cache}
        return self.model(**inputs, **self.encoded, **self.options).logits

    def restore(self) -> None:  # type: ignore[override]
        """The cache moves on with each call, also in a graph's replay."""
        torch._foreach_copy_(self._tensors, self._values)
        for layer, fields in self._fields:
            vars(layer).update(fields)

    def start_from(self, tokens: int) -> None:
        """As if the prompt had ended after this many."""
        self.own_cache.reset()
        self(self.prompt[self.tokens_key][:, :tokens])


def _tensors_of(cache: Any) -> Iterator[Tensor]:
    for value in (value for layer in cache.layers for value in vars(layer).values()):
        items = value.values() if isinstance(value, dict) else [value]
        yield from (item for item in items if isinstance(item, Tensor))
