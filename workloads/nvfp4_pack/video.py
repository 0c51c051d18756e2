"""The shapes of the activations that enter a video DiT block's four linears."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from runner import BadInput

#: The least value of each of `sizes.params`. conf/sizes/video_dit.yaml explains them.
LEAST = {
    "width": 1,
    "height": 1,
    "frames": 1,
    "text_tokens": 0,
    "spatial_stride": 1,
    "temporal_stride": 1,
    "hidden": 1,
    "attention": 1,
    "mlp": 1,
}


def linear_inputs(params: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    if set(params) != set(LEAST):
        raise BadInput(
            f"sizes.params must be those of sizes=video_dit ({', '.join(LEAST)}); "
            f"missing or unknown: {', '.join(sorted(map(str, set(params) ^ set(LEAST))))}"
        )
    for key, least in LEAST.items():
        if type(params[key]) is not int or params[key] < least:
            raise BadInput(
                f"sizes.params.{key} must be a whole number from {least}, not {params[key]!r}"
            )
    across = math.ceil(params["width"] / params["spatial_stride"])
    down = math.ceil(params["height"] / params["spatial_stride"])
    # A causal video autoencoder gives the first frame a latent frame of its own.
    latent_frames = 1 + math.ceil((params["frames"] - 1) / params["temporal_stride"])
    tokens = across * down * latent_frames + params["text_tokens"]
    return {
        "attention_qkv": (tokens, params["hidden"]),
        "attention_out": (tokens, params["attention"]),
        "mlp_in": (tokens, params["hidden"]),
        "mlp_out": (tokens, params["mlp"]),
    }
