"""Where a pipeline comes from: a folder, the hub, or Qwen-Image 2.1 with random weights."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from runner import BadInput

QWEN_PIPELINE = "QwenImage21Pipeline"
#: 16 pixels to a token, in groups of 2 × 2; its rotary table holds 2048 positions a side.
QWEN_MULTIPLE, QWEN_LARGEST = 32, 32768
TINY_TRANSFORMER = {"num_layers": 2, "num_attention_heads": 2, "context_in_dim": 64}
TINY_VAE = {"base_dim": 4, "decoder_base_dim": 4, "num_res_blocks": 1}
#: What the pipeline's chat template adds to a prompt.
TEMPLATE_TOKENS = 8


class Pretrained:
    """A diffusers pipeline in a folder or on the hub. Only safetensors weights are read."""

    random = False

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.device = name, device
        index = self._read("model_index.json")
        self.pipeline_class = index.get("_class_name")
        parts = {key: value for key, value in index.items() if _is_component(value)}
        if "transformer" not in parts:
            raise BadInput(f"{name} has no transformer, only {', '.join(parts)}: use a DiT model")
        library, self.transformer_class = parts["transformer"]
        if library != "diffusers" or not isinstance(self.pipeline_class, str):
            raise BadInput(f"{name} needs code of its own: use a model that diffusers implements")

    def _read(self, file: str) -> dict[str, Any]:
        from huggingface_hub import hf_hub_download

        try:
            local = Path(self.name).exists() or Path(self.name).is_absolute()
            path = Path(self.name, file) if local else Path(hf_hub_download(self.name, file))
            return dict(json.loads(path.read_text(encoding="utf-8")))
        except Exception as error:  # The hub's client raises many unrelated types.
            cause = str(error).strip().partition("\n")[0]
            raise BadInput(
                f"can't read {file} of workload.model={self.name} ({cause}): "
                "give the folder or hub name of a diffusers pipeline"
            ) from error

    def skeleton(self) -> nn.Module:
        """The transformer's layers, with no memory behind them."""
        import diffusers
        from accelerate import init_empty_weights

        if not hasattr(diffusers, self.transformer_class):
            raise BadInput(f"this diffusers has no {self.transformer_class}: upgrade it")
        config = self._read("transformer/config.json")
        with init_empty_weights():
            return getattr(diffusers, self.transformer_class).from_config(config)

    def load(self, **shared: Any) -> Any:
        """A bf16 pipeline on the device. Components in `shared` are used as they are."""
        from diffusers import DiffusionPipeline

        pipeline = DiffusionPipeline.from_pretrained(
            self.name, dtype=torch.bfloat16, use_safetensors=True, trust_remote_code=False, **shared
        )
        return pipeline.to(self.device)

    def prompt_arguments(self, pipeline: Any, prompt: str, prefix: str = "") -> dict[str, Any]:
        return {f"{prefix}prompt": prompt}


class RandomQwen:
    """Qwen-Image 2.1's transformer and VAE with seeded weights: full size on a GPU, else tiny."""

    random = True
    pipeline_class = QWEN_PIPELINE

    def __init__(self, device: torch.device, seed: int, blocks: int | None = None) -> None:
        self.device, self.seed = device, seed
        self.tiny = device.type == "cpu"
        self.config = dict(TINY_TRANSFORMER) if self.tiny else {}
        self.name = "tiny Qwen-Image 2.1" if self.tiny else "Qwen-Image 2.1"
        if blocks:
            self.config["num_layers"] = blocks
            self.name += f", {blocks} blocks"

    def skeleton(self) -> nn.Module:
        from accelerate import init_empty_weights
        from diffusers import QwenImage21Transformer2DModel

        with init_empty_weights():
            return cast(nn.Module, QwenImage21Transformer2DModel(**self.config))

    def load(self, **shared: Any) -> Any:
        from diffusers import FlowMatchEulerDiscreteScheduler, QwenImage21Pipeline

        return QwenImage21Pipeline(
            scheduler=FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
            vae=shared.get("vae") or self._vae(),
            text_encoder=None,
            processor=_NoProcessor(),
            transformer=self._transformer(),
        )

    def _transformer(self) -> nn.Module:
        transformer = self.skeleton()
        generator = torch.Generator(self.device).manual_seed(self.seed)
        weights = {}
        for name, empty in transformer.state_dict().items():
            weight = torch.empty(empty.shape, dtype=torch.bfloat16, device=self.device)
            if weight.ndim == 2:
                # Unit gain, so that the blocks shape the image and a broken one shows.
                weights[name] = weight.normal_(std=weight.shape[1] ** -0.5, generator=generator)
            else:
                # The text norm stores its scale minus one.
                weights[name] = weight.fill_(0 if "text_norm" in name else 1)
        transformer.load_state_dict(weights, assign=True)
        return transformer.to(self.device).eval()

    def _vae(self) -> nn.Module:
        from diffusers import AutoencoderKLQwenImage21

        gpus = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(gpus), self.device:
            torch.manual_seed(self.seed)
            vae = cast(nn.Module, AutoencoderKLQwenImage21(**(TINY_VAE if self.tiny else {})))
        return vae.bfloat16().eval()

    def prompt_arguments(self, pipeline: Any, prompt: str, prefix: str = "") -> dict[str, Any]:
        """There is no text encoder: the prompt seeds one random embedding for each word."""
        shape = 1, len(prompt.split()) + TEMPLATE_TOKENS, pipeline.transformer.config.context_in_dim
        generator = torch.Generator().manual_seed(zlib.crc32(prompt.encode()))
        embeddings = torch.randn(shape, generator=generator).to(self.device, torch.bfloat16)
        return {f"{prefix}prompt_embeds": embeddings}


Model = Pretrained | RandomQwen


def check_size(model: Model, width: int, height: int) -> None:
    """Refuse what is known to be impossible. Other pipelines' limits show when they run."""
    if model.pipeline_class != QWEN_PIPELINE:
        return
    for side in (width, height):
        if side % QWEN_MULTIPLE or side > QWEN_LARGEST:
            near = min(max(round(side / QWEN_MULTIPLE), 1) * QWEN_MULTIPLE, QWEN_LARGEST)
            raise BadInput(
                f"{model.name} can't make a {width}x{height} image: sides are multiples of "
                f"{QWEN_MULTIPLE} up to {QWEN_LARGEST}, so use {near} in place of {side}"
            )


def _is_component(entry: Any) -> bool:
    return isinstance(entry, list) and len(entry) == 2 and isinstance(entry[1], str)


class _NoProcessor:
    """Answers the two questions that the pipeline's constructor asks its processor."""

    @property
    def tokenizer(self) -> _NoProcessor:
        return self

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> list[list[int]]:
        return [[]]

    def encode(self, text: str) -> list[int]:
        return [0]
