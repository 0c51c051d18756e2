"""Saves Q, K and V of a small pretrained language model to FILE, for benchmarks.attention."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from runner.files import replacing

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 700
#: Four of its 30 layers.
LAYERS = range(2, 30, 8)


class Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Tensor, ...]] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention:
            self.calls.append(args[:3])
        return function(*args, **(kwargs or {}))


def capture() -> dict[str, Tensor]:
    """By names such as `layer 02.q`. The model reads a chapter of Python's manual, on the CPU."""
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(MODEL)(topics["execmodel"], return_tensors="pt")
    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="sdpa")
    with torch.no_grad(), Recorder() as recorder:
        model(tokens.input_ids[:, :TOKENS])
    return {
        f"layer {layer:02}.{name}": x.bfloat16().contiguous()
        for layer in LAYERS
        for name, x in zip("qkv", recorder.calls[layer], strict=True)
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with replacing(sys.argv[1]) as draft:
        save_file(capture(), draft)
