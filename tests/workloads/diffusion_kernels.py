"""Checks of the diffusion workload's Triton kernels, for a GPU and for Triton's interpreter."""

import torch

from runner.kernels.linears import Fp8Linear
from runner.kernels.nvfp4 import reference as nvfp4
from workloads.diffusion import fp4, quantize, qwen, structure
from workloads.diffusion.layers import Nvfp4Linear

FUSED_KINDS = [("fp8", "tensor"), ("fp8", "row"), ("nvfp4", "tensor"), ("nvfp4", "row")]


def check_expand_kernels(shape, rank, device):
    from workloads.diffusion import expand_kernel

    torch.manual_seed(0)
    rows, columns = shape
    codes = torch.randint(256, (rows, columns // 2), dtype=torch.uint8)
    scales = torch.randint(127, (rows, columns // 16), dtype=torch.uint8).view(torch.float8_e4m3fn)
    up = torch.randn(rows, rank).bfloat16()
    found = expand_kernel.weight(*(tensor.to(device) for tensor in (codes, scales, up)))
    assert torch.equal(found.cpu(), torch.cat([fp4.expand(codes, scales), up], 1))

    # Rows run from far below the scale's range to above it. Powers of two make exact ties.
    x = (torch.randn(shape) * 10 ** torch.linspace(1, -6, rows)[:, None]).bfloat16()
    x[rows // 2, :16] = 0
    for smoothing in torch.rand(columns).bfloat16() + 0.1, torch.ones(columns).bfloat16():
        for scale in torch.tensor([0.0037, 2**-8]):
            inputs = (tensor.to(device) for tensor in (x, smoothing, scale))
            found = expand_kernel.smoothed_input(*inputs, rank)[:, :columns]
            packed = nvfp4.pack(x / smoothing, scale, fp4.CONVENTION)
            assert torch.equal(found.cpu(), fp4.expand(*packed))


@torch.no_grad()
def check_shared_input(rank, bias, device):
    """Each layer of a mixed group gets the very values that it would round to by itself."""
    from workloads.diffusion import fused
    from workloads.diffusion.shared_input import SharedInput

    torch.manual_seed(0)
    x, branch = torch.randn(2, 5, 96, device=device).bfloat16()
    amax, layers = x.abs().amax(0).float() + 3, []
    for kind in "nvfp4", "fp8", "nvfp4":
        own = torch.nn.Linear(96, 64, bias, device, torch.bfloat16)
        smoothing = torch.rand(96, device=device) + 0.5
        layers.append(
            Fp8Linear.fit(own.weight, own.bias, amax)
            if kind == "fp8"
            else Nvfp4Linear.fit(own.weight, own.bias, amax, smoothing, rank)
        )
    shared = SharedInput(layers)
    forms = shared.room_for(x, spare_rows=2)
    fused._norm(torch.nn.LayerNorm(96), x, branch, x[0] / 4, x[1] / 4, shared, forms)
    for layer, found in zip(shared.fp4, forms.expanded, strict=True):
        packed = nvfp4.pack(forms.plain / layer.smoothing, layer.input_scale, fp4.CONVENTION)
        assert torch.equal(found[:, :96], fp4.expand(*packed))
    outputs = shared.outputs(forms, [5, 7, 7])
    assert [len(output) for output in outputs] == [5, 7, 7]
    # FP8's codes come from the values before they are rounded to bf16.
    for layer, found, limit in zip(layers, outputs, (5e-3, 3e-2, 5e-3), strict=True):
        alone = layer(forms.plain).float()
        assert (found[:5] - alone).norm() < limit * alone.norm()


@torch.no_grad()
def check_fused_blocks(precision, scaling, device):
    from diffusers.models.transformers import transformer_qwenimage21 as source

    from workloads.diffusion import fused

    torch.manual_seed(0)
    tokens, prompt, heads = 6, 3, 3
    model = source.QwenImage21Transformer2DModel(
        num_layers=2, num_attention_heads=heads, context_in_dim=32
    ).to(device, torch.bfloat16)
    for name, weight in model.transformer_blocks.named_parameters():
        weight.normal_(std=weight.shape[1] ** -0.5) if "norm" not in name else weight.uniform_(1, 2)

    def normal(*shape):
        return torch.randn(shape, device=device).bfloat16()

    cache = source.QwenImage21KVCache(2)
    for layer in cache.layer_caches:
        layer.store(normal(1, prompt, heads, 128), normal(1, prompt, heads, 128))
    angles = torch.randn(tokens, 64, device=device)
    turns = torch.polar(torch.ones_like(angles), angles)
    hidden, modulation = normal(1, tokens, heads * 128) + 1, normal(1, 4 * heads * 128) / 2

    def own():
        return qwen._own_blocks(model, hidden, modulation, turns, cache).float()

    exact = own()
    assert not fused.suits(model)
    seen = quantize.calibrate(structure.quantizable(model), lambda: len(own()))
    safety = ["*.0.attn.to_k", "*.1.img_mlp.out"]
    quantize.quantize(model, seen, precision, rank=8, safety=safety, scaling=scaling)
    assert fused.suits(model)
    found = fused.Blocks(model)(model, hidden.clone(), modulation, qwen.real_table(turns), cache)
    # Each rounds its own way, so each is held to bf16.
    errors = [float((y - exact).norm() / (exact - hidden).norm()) for y in (found, own())]
    assert errors[0] < 1.25 * errors[1] < (0.25 if precision == "fp8" else 0.5), errors


def round_as_a_gpu_does():
    """The interpreter truncates to bf16, and loses the carry when it rounds to FP8."""
    from triton.runtime import interpreter

    own = interpreter._convert_float
    types = {"bf16": (torch.bfloat16, torch.uint16), "fp8e4nv": (torch.float8_e4m3fn, torch.uint8)}

    def convert(values, source, target, mode):
        if source.name != "fp32":
            return own(values, source, target, mode)
        dtype, bits = types[target.name]
        return torch.tensor(values).to(dtype).view(bits).numpy()

    interpreter._convert_float = convert


if __name__ == "__main__":
    from workloads.diffusion import expand_kernel, fused

    round_as_a_gpu_does()
    # The interpreter is slow on wide pieces, and on the many rows of a model's weights.
    expand_kernel.PIECE, fused._PIECE = 64, 256
    check_expand_kernels((1, 16), 0, "cpu")
    check_expand_kernels((9, 96), 8, "cpu")
    expand_kernel.weight = lambda codes, scales, up: torch.cat([fp4.expand(codes, scales), up], 1)
    check_shared_input(0, False, "cpu")
    check_shared_input(3, True, "cpu")
    for kind in FUSED_KINDS[:3]:
        check_fused_blocks(*kind, "cpu")
