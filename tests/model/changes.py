"""Changes to a Llama. Each name ends in the status that its row must get in decoding."""

import time

import torch
from torch import nn


def _norms(model):
    return (module for module in model.modules() if type(module).__name__ == "LlamaRMSNorm")


def norm(self, x):
    return torch.rms_norm(x, self.weight.shape, self.weight, self.variance_epsilon)


def fused_norm_ok(model):
    for module in _norms(model):
        module.forward = norm.__get__(module)
    return model


def plain_attention_ok(model):
    model.set_attn_implementation("eager")
    return model


def drops_a_layer_wrong(model):
    layer = model.model.layers[len(model.model.layers) // 2]
    layer.self_attn.o_proj.weight.zero_()
    layer.mlp.down_proj.weight.zero_()
    return model


def rope_base_wrong(model):
    model.model.rotary_emb.inv_freq **= 0.75
    return model


def sees_the_future_wrong(model):
    def without_mask(module, args, kwargs):
        return args, kwargs | {"attention_mask": None} if is_prompt(kwargs) else kwargs

    def is_prompt(kwargs):
        return kwargs["hidden_states"].shape[1] > 1

    for layer in model.model.layers:
        layer.self_attn.is_causal = False
        layer.self_attn.register_forward_pre_hook(without_mask, with_kwargs=True)
    return model


def stale_cache_wrong(model):
    """Each token attends to itself, and is then forgotten."""

    def forget(module, args, kwargs, output):
        cache = kwargs.get("cache") or kwargs.get("past_key_values")
        if kwargs["input_ids"].shape[1] == 1 and cache is not None:
            for layer in cache.layers:
                layer.cumulative_length.sub_(1)

    model.register_forward_hook(forget, with_kwargs=True)
    return model


def returns_nothing_error(model):
    pass


def norm_of_prefill(self, x):
    return norm(self, x) if x.shape[1] > 1 else x * self.weight


def norm_in_parts(self, x, parts=1):
    time.sleep(0.02 * abs(parts - (2 if x.shape[1] > 1 else 1)))
    return norm(self, x)


def linear_of_dense_rows(self, x):
    """Right on contiguous tensors."""
    return nn.functional.linear(x.as_strided(x.shape, x.contiguous().stride()), self.weight)


def linear_of_small_values(self, x):
    return nn.functional.linear(x.clamp(-8, 8), self.weight)


def linear(self, x):
    return nn.functional.linear(x, self.weight)


class Waits(nn.Module):
    def forward(self, x):
        time.sleep(0.004)
        return x.sin()


class Picky(nn.Module):
    """Slow on any but a contiguous input."""

    def forward(self, x):
        time.sleep(0 if x.is_contiguous() else 0.02)
        return x.cos()


def quick_but_transposed(self, x):
    return x.sin().mT.contiguous().mT


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.sliced, self.after_outliers = (nn.Linear(32, n, bias=False) for n in (16, 48))
        self.waits, self.picky, self.unused = Waits(), Picky(), nn.Linear(32, 32)
        self.register_buffer("gains", torch.ones(32).index_fill(0, torch.tensor(3), 60))

    def forward(self, x, shift=0.0):
        halves = self.sliced(x[..., :32]), self.after_outliers(x[..., 32:] * self.gains) / 9
        return torch.cat([*halves, self.picky(self.waits(x))], -1) + shift


def net():
    return Net(), lambda batch, length: {"x": torch.randn(batch, length, 64), "shift": 1.0}
