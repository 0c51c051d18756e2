"""Where a model comes from: transformers, or a function of the user's."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from runner import BadInput, load_code

from .presets import PRESETS

log = logging.getLogger(__name__)

_DEPTHS = ("num_hidden_layers", "num_decoder_layers", "decoder_layers")
#: About 60,000 tokens.
_MOST_CHARACTERS = 250_000
#: A tokenizer that was built without its files maps all text to a few tokens.
_FEWEST_DISTINCT_TOKENS = 16
_EMBEDDING_VARIANCE_PER_BLOCK = 0.28


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    def to(self, device: torch.device, dtype: torch.dtype) -> Inputs:
        def moved(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype if tensor.is_floating_point() else tensor.dtype)

        return Inputs(*tree_map_only(Tensor, moved, (self.args, self.kwargs)))


class OwnModel:
    """From a function that returns `(module, make_inputs)`."""

    weights, generates, longest, pinned = "own", False, None, ""

    def __init__(self, reference: str) -> None:
        self.reference, self._function = reference, load_code(reference)()

    def build(self, device: torch.device, dtype: torch.dtype) -> Module:
        made = self._function()
        if not (isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], Module)):
            raise BadInput(f"{self.reference} must return (module, make_inputs).")
        module, self._make_inputs = made
        return module.to(device, dtype).eval()

    def draw(self, batch: int, length: int) -> Inputs:
        made = self._make_inputs(batch, length)
        if isinstance(made, dict):
            return Inputs(kwargs=made)
        return Inputs(made if isinstance(made, tuple) else (made,))


class Pretrained:
    """A model of transformers, with trained or random weights."""

    def __init__(
        self, model: str, weights: str, layers: int | None, text: str | None, remote_code: bool
    ) -> None:
        try:
            import transformers

            from . import hub
        except ImportError:
            raise BadInput(f"{model} needs transformers: pip install transformers") from None
        self.name, self.text = model, text
        self.location = None if model in PRESETS else hub.locate(model)
        has_weights = self.location is not None and hub.has_weights(self.location)
        if weights == "trained" and not has_weights:
            raise BadInput(f"{model} has no weights. Use workload.weights=random.")
        self.weights = "trained" if has_weights and weights != "random" else "random"
        self.pinned, self._options = "", dict[str, Any](trust_remote_code=remote_code)
        if self.location:
            self.name, self._options["revision"] = self.location
            self.pinned = f"{self.name}@{self.location.revision}" if self.location.revision else ""
            self.config = self._read_config()
        else:
            self.config = transformers.LlamaConfig(**PRESETS[model])
        if layers:
            _shorten(self.config, layers)
        self.kind = self._model_class()
        with torch.device("meta"):
            skeleton = self._from_config(torch.float32)
        self.main_input, self.generates = skeleton.main_input_name, skeleton.can_generate()
        if self.main_input not in ("input_ids", "pixel_values", "input_features", "input_values"):
            raise BadInput(
                f"{model} takes {self.main_input}. Give its inputs in a function of your own: "
                "workload.model=file.py:function."
            )

    def _read_config(self) -> Any:
        from transformers import AutoConfig

        try:
            return AutoConfig.from_pretrained(self.name, **self._options)
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                raise BadInput(
                    f"{self.name} has code of its own. If you trust it, add "
                    "workload.remote_code=true."
                ) from None
            cause = str(error).strip().splitlines()[0]
            raise BadInput(f"Can't read the config of {self.name}: {cause}") from None

    def _model_class(self) -> Any:
        import transformers

        own = getattr(self.config, "auto_map", {}) if self._options["trust_remote_code"] else {}
        names = [name for name in own if name.startswith("AutoModelFor")]
        if self.config.is_encoder_decoder:  # T5's configs name a class without its output layer.
            names += ["AutoModelForSeq2SeqLM"] if self.config.model_type == "t5" else []
        names += self.config.architectures or ()
        if type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            names.append("AutoModel")
        if type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            names.append("AutoModelForCausalLM")
        found = (getattr(transformers, name, None) for name in names)
        return next(filter(None, found), transformers.AutoModel)

    def _from_config(self, dtype: torch.dtype) -> Any:
        if hasattr(self.kind, "from_config"):
            trusted = self._options["trust_remote_code"]
            return self.kind.from_config(self.config, dtype=dtype, trust_remote_code=trusted)
        return self.kind._from_config(self.config, dtype=dtype)

    def skeleton(self, dtype: torch.dtype) -> Module:
        with torch.device("meta"):
            return self._from_config(dtype).eval()

    def build(self, device: torch.device, dtype: torch.dtype) -> Module:
        if self.weights == "random":
            return self._with_random_weights(device, dtype)
        from . import hub

        assert self.location
        hub.fetch_weights(self.location)
        options = {"config": self.config, "dtype": dtype, "use_safetensors": True, **self._options}
        return self.kind.from_pretrained(self.name, **options).to(device).eval()

    def _with_random_weights(self, device: torch.device, dtype: torch.dtype) -> Module:
        """Of sizes at which it passes on faults and damps rounding, as a trained model does."""
        text = self.config.get_text_config()
        # With the usual fixed spread, a narrow model's attention is flat and a wide one's erratic.
        for name in ("initializer_range", "init_std") if hasattr(text, "hidden_size") else ():
            if getattr(text, name, None):
                setattr(text, name, text.hidden_size**-0.5)
        with device:
            model = self._from_config(dtype).eval()
        if self.generates and self.main_input == "input_ids" and not _is_tied(model):
            # Small embeddings drown in the first block's output, and each block adds to its errors.
            spread = math.sqrt(_EMBEDDING_VARIANCE_PER_BLOCK * text.num_hidden_layers)
            torch.nn.init.normal_(model.get_input_embeddings().weight, std=spread)
        return model

    @property
    def longest(self) -> int | None:
        """The most tokens that it takes, if there is a limit."""
        text = self.config.get_text_config(decoder=True)
        if not (self.main_input == "input_ids" or self.generates):
            return None
        most = getattr(text, "max_target_positions", None)
        most = most or getattr(text, "max_position_embeddings", None)
        # RoBERTa's positions start after its padding token.
        return most - text.pad_token_id - 1 if most and "roberta" in text.model_type else most

    @cached_property
    def _text_tokens(self) -> Tensor | None:
        from pydoc_data.topics import topics

        from transformers import AutoTokenizer

        if not self.location:
            return None
        text = Path(self.text).read_text("utf-8-sig") if self.text else " ".join(topics.values())
        try:
            tokenizer = AutoTokenizer.from_pretrained(self.name, **self._options)
        except (OSError, ValueError, TypeError, ImportError) as error:
            log.info("No tokenizer loads, so the tokens are random: %r", error)
            return None
        # The manual is laid out for a terminal, which would waste most tokens on spaces and rules.
        words = text if self.text else " ".join(w for w in text.split() if w.strip("*=-+|"))
        tokens = torch.tensor(
            tokenizer(words[:_MOST_CHARACTERS], add_special_tokens=False).input_ids
        )
        return tokens if len(tokens.unique()) >= _FEWEST_DISTINCT_TOKENS else None

    @property
    def has_text(self) -> bool:
        return self._text_tokens is not None

    def tokens(self, batch: int, length: int) -> Tensor:
        """Passages of the text, which start at random places."""
        if (text := self._text_tokens) is None:
            return torch.randint(self.config.get_text_config().vocab_size, (batch, length))
        return text[(torch.randint(len(text), (batch, 1)) + torch.arange(length)) % len(text)]

    def next_tokens(self, batch: int) -> Tensor:
        """One for each sequence. Unlike a random draw, they differ between consecutive sets."""
        text = self._text_tokens
        known = (
            torch.arange(self.config.get_text_config().vocab_size)
            if text is None
            else text.unique()
        )
        return known[(torch.initial_seed() % len(known) + torch.arange(batch)) % len(known), None]

    def draw(self, batch: int, length: int) -> Inputs:
        """Those of a model without a decoder, or of its encoder."""
        config = getattr(self.config, "vision_config", getattr(self.config, "encoder", self.config))
        if self.main_input == "input_ids":
            values = self.tokens(batch, length)
        elif self.main_input == "pixel_values":
            side, channels = getattr(config, "image_size", 224), getattr(config, "num_channels", 3)
            values = _patches(batch, channels, *((side, side) if isinstance(side, int) else side))
        elif self.main_input == "input_features":
            values = _patches(batch, 1, config.num_mel_bins, 2 * config.max_source_positions)[:, 0]
        else:  # Sound, of which wav2vec's layout makes a token of each 320 samples.
            values = torch.randn(batch, 320 * length + 80)
        return Inputs(kwargs={self.main_input: values})


Source = OwnModel | Pretrained


def _patches(batch: int, channels: int, height: int, width: int) -> Tensor:
    """Pictures or spectra of a few patches under a little noise. Plain noise looks all alike."""
    patches = torch.nn.functional.interpolate(torch.randn(batch, channels, 6, 6), (height, width))
    return patches + torch.randn_like(patches) / 4


def _is_tied(model: Any) -> bool:
    output = model.get_output_embeddings()
    return output is not None and output.weight is model.get_input_embeddings().weight


def _shorten(config: Any, layers: int) -> None:
    text = config if config.is_encoder_decoder else config.get_text_config()
    if depths := getattr(text, "depths", None):  # Of each stage.
        text.depths = [min(depth, layers) for depth in depths]
        return
    for name in _DEPTHS:
        if depth := getattr(text, name, None):
            setattr(text, name, min(depth, layers))
    if getattr(text, "layer_types", None):
        text.layer_types = text.layer_types[:layers]
