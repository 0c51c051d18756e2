"""The built-in model: a diffusion transformer over audio latents, conditioned on text."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..common.tensorrt.shapes import Template

CHANNELS = 256
TEXT_TOKENS = 256
TEXT_WIDTH = 768
FREQUENCIES = 128
HEAD_WIDTH = 64
MLP_RATIO = 4

#: In the order of `Dit.forward`. All are float32 whatever the model's precision, as is the output.
INPUTS: dict[str, Template] = {
    "x": (1, CHANNELS, "L"),
    "t": (1,),
    "t5_hidden": (1, TEXT_TOKENS, TEXT_WIDTH),
    "t5_mask": (1, TEXT_TOKENS),
    "seconds_total": (1,),
    "local_add_cond": (1, CHANNELS + 1, "L"),
}
OUTPUT = "velocity"


@dataclass(frozen=True)
class Architecture:
    width: int
    depth: int

    def flops(self, length: int) -> int:
        """Of the matrix products in one call."""
        width = self.width
        per_token = (6 + 3 * MLP_RATIO) * width + 2 * (length + TEXT_TOKENS)
        block = length * per_token + TEXT_TOKENS * 2 * width
        ends = length * (3 * CHANNELS + 1) + TEXT_TOKENS * TEXT_WIDTH + 4 * FREQUENCIES + 6 * width
        return 2 * width * (self.depth * block + ends)


ARCHITECTURES = {
    "tiny": Architecture(width=128, depth=2),
    "small": Architecture(width=1024, depth=4),
    "large": Architecture(width=1536, depth=24),
}


class Block(nn.Module):
    """Self-attention, cross-attention and a gated MLP. The timestep modulates two of them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.empty(6, width))
        self.self_qkv = nn.Linear(width, 3 * width, bias=False)
        self.self_out = nn.Linear(width, width, bias=False)
        self.cross_q = nn.Linear(width, width, bias=False)
        self.cross_kv = nn.Linear(width, 2 * width, bias=False)
        self.cross_out = nn.Linear(width, width, bias=False)
        self.mlp_in = nn.Linear(width, 2 * MLP_RATIO * width, bias=False)
        self.mlp_out = nn.Linear(MLP_RATIO * width, width, bias=False)

    def forward(
        self, tokens: Tensor, cos: Tensor, sin: Tensor, time: Tensor, text: Tensor, bias: Tensor
    ) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = (time + self.modulation).chunk(6, 1)
        q, k, v = map(_heads, self.self_qkv(_norm(tokens) * (1 + scale) + shift).chunk(3, -1))
        attended = _attend(_rotate(q, cos, sin), _rotate(k, cos, sin), v)
        tokens = tokens + gate * self.self_out(attended)

        k, v = map(_heads, self.cross_kv(text).chunk(2, -1))
        tokens = tokens + self.cross_out(_attend(_heads(self.cross_q(_norm(tokens))), k, v, bias))

        value, switch = self.mlp_in(_norm(tokens) * (1 + mlp_scale) + mlp_shift).chunk(2, -1)
        return tokens + mlp_gate * self.mlp_out(value * F.silu(switch))


class Dit(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.embed_latent = nn.Linear(2 * CHANNELS + 1, width, bias=False)
        self.embed_text = nn.Linear(TEXT_WIDTH, width, bias=False)
        self.embed_time = nn.Linear(4 * FREQUENCIES, width, bias=False)
        self.modulate = nn.Linear(width, 6 * width, bias=False)
        self.blocks = nn.ModuleList(Block(width) for _ in range(architecture.depth))
        self.project = nn.Linear(width, CHANNELS, bias=False)
        self.clock_rates = nn.Buffer(_rates(FREQUENCIES), persistent=False)
        self.turn_rates = nn.Buffer(_rates(HEAD_WIDTH // 2), persistent=False)

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        t5_hidden: Tensor,
        t5_mask: Tensor,
        seconds_total: Tensor,
        local_add_cond: Tensor,
    ) -> Tensor:
        dtype = self.project.weight.dtype
        # Angles stay in float32: 16 bits can't tell position 4095 from 4096.
        clocks = torch.cat([100 * t, seconds_total])[:, None] * self.clock_rates
        features = torch.cat([clocks.cos(), clocks.sin()], -1).reshape(1, -1).to(dtype)
        time = self.modulate(F.silu(self.embed_time(features))).reshape(1, 6, -1)
        turns = torch.arange(x.shape[-1], device=x.device).float()[:, None] * self.turn_rates
        cos, sin = turns.cos().to(dtype), turns.sin().to(dtype)

        text = self.embed_text(t5_hidden.to(dtype))
        bias = ((t5_mask - 1) * 1e4).to(dtype)[:, None, None]
        tokens = self.embed_latent(torch.cat([x, local_add_cond], 1).transpose(1, 2).to(dtype))
        for block in self.blocks:
            tokens = block(tokens, cos, sin, time, text, bias)
        return self.project(_norm(tokens)).transpose(1, 2).float().contiguous()


def _rates(count: int) -> Tensor:
    """Made once on the host, so that no two backends round the angles differently."""
    return 1e4 ** -(torch.arange(count, device="cpu") / count)


def _norm(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, tokens.shape[-1:])


def _heads(tokens: Tensor) -> Tensor:
    return tokens.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    real, imaginary = heads.chunk(2, -1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
