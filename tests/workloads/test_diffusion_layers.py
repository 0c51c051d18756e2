"""The quantized linears, on their own."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from runner import BadInput
from runner.kernels.nvfp4 import reference as nvfp4
from workloads.diffusion import fp4, quantize, qwen
from workloads.diffusion.layers import KINDS, Nvfp4Linear, low_rank


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def error(output, exact):
    return float((output.double() - exact.double()).norm() / exact.double().norm())


def fit(kind, layer, x, rank=8):
    amax = x.flatten(0, -2).abs().amax(0).float()
    if kind != "nvfp4":
        return KINDS[kind].fit(layer.weight, layer.bias, amax)
    smoothing = quantize.smoothing(amax, layer.weight, 0.5)
    return Nvfp4Linear.fit(layer.weight, layer.bias, amax, smoothing, rank)


@given(
    kind=st.sampled_from(list(KINDS)),
    batch=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    inputs=st.sampled_from([32, 96, 160]),
    outputs=st.sampled_from([64, 96]),
    rank=st.sampled_from([0, 4, 128]),
    bias=st.booleans(),
    magnitude=st.sampled_from([1e-3, 1.0, 1e4]),
)
def test_a_quantized_linear_stands_in_for_the_original(
    kind, batch, inputs, outputs, rank, bias, magnitude
):
    torch.manual_seed(0)
    layer = nn.Linear(inputs, outputs, bias=bias, dtype=torch.bfloat16)
    x = (torch.randn(*batch, inputs) * magnitude).bfloat16()
    quantized = fit(kind, layer, x, rank)
    output = quantized(x)
    assert (output.shape, output.dtype) == ((*batch, outputs), torch.bfloat16)
    assert error(output, layer(x)) < (0.22 if kind == "nvfp4" else 0.06)
    stored = {name: value for name, value in quantized.state_dict().items() if name != "bias"}
    assert {name: value.dtype for name, value in stored.items()} == KINDS[kind].types
    shapes = KINDS[kind].shapes(outputs, inputs, min(rank, inputs // 8, outputs // 8))
    assert {name: value.shape for name, value in stored.items()} == shapes


def test_emulated_nvfp4_is_the_arithmetic_of_packed_operands():
    layer, x = nn.Linear(128, 64, dtype=torch.bfloat16), torch.randn(40, 128).bfloat16()
    q = fit("nvfp4", layer, x)
    smoothed = x / q.smoothing
    packed = nvfp4.pack(smoothed, q.input_scale, "torchao")
    activations = nvfp4.unpack(*packed, q.input_scale, "torchao").double()
    weights = nvfp4.unpack(q.codes, q.block_scales, q.weight_scale, "torchao").double()
    exact = activations @ weights.T + smoothed.double() @ (q.up.double() @ q.down.double()).T
    assert error(q(x), exact + q.bias) < 4e-3


def test_the_native_fp4_call_passes_torchs_shape_and_layout_checks():
    x, weight = (torch.empty(rows, 96, dtype=torch.bfloat16, device="meta") for rows in (50, 160))
    scale = torch.ones((), device="meta")
    product = fp4.native_matmul(*fp4.pack(x, scale), *fp4.pack(weight, scale))
    assert (product.shape, product.dtype) == ((50, 160), torch.bfloat16)


@pytest.mark.parametrize("kind", KINDS)
def test_inputs_beyond_calibration_saturate_and_zeros_stay_finite(kind):
    layer, x = nn.Linear(64, 64, dtype=torch.bfloat16), torch.randn(8, 64).bfloat16()
    assert fit(kind, layer, x)(x * 1000).isfinite().all()
    layer.weight.zero_()
    assert torch.equal(fit(kind, layer, x * 0)(x), layer(x))


def test_low_rank_is_nearly_the_best_of_its_rank():
    left, right = (torch.linalg.qr(torch.randn(size, 128)).Q for size in (256, 128))
    spectrum = 1 / torch.arange(1.0, 129)
    matrix = left * spectrum @ right.T
    up, down = low_rank(matrix, 16)
    assert (matrix - up.float() @ down.float()).norm() < 1.05 * spectrum[16:].norm()


def test_the_layer_with_the_worst_error_stays_in_fp8():
    model = nn.ModuleList(nn.Linear(64, 64, bias=False, dtype=torch.bfloat16) for _ in range(4))
    for index in (0, 1, 3):  # The low-rank branch takes these whole.
        model[index].weight.copy_(torch.randn(64, 2) @ torch.randn(2, 64))
    x = torch.randn(64, 64).bfloat16()
    seen = quantize.calibrate(dict(model.named_children()), lambda: bool([f(x) for f in model]))
    quantize.quantize(model, seen, "nvfp4", safety=["0"], safety_worst=1)
    assert [layer.kind for layer in model] == ["fp8", "nvfp4", "fp8", "nvfp4"]


def test_calibration_leaves_out_layers_that_miss_steps_and_refuses_nan():
    layers = {"always": nn.Linear(32, 32), "once": nn.Linear(32, 32), "never": nn.Linear(32, 32)}

    def two_steps(x):
        layers["always"](x), layers["once"](x), layers["always"](-3 * x)
        return 2

    seen = quantize.calibrate(layers, lambda: two_steps(torch.ones(4, 32)))
    assert list(seen) == ["always"]
    assert seen["always"].amax.eq(3).all()
    with pytest.raises(BadInput, match="NaN or infinity to always"):
        quantize.calibrate(layers, lambda: two_steps(torch.full((4, 32), torch.nan)))


def test_the_real_rotation_equals_the_complex_one():
    pytest.importorskip("diffusers")
    from diffusers.models.transformers.transformer_qwenimage21 import apply_rotary_emb_qwen

    x = torch.randn(1, 20, 3, 128).bfloat16()
    table = torch.polar(torch.ones(20, 64), torch.randn(20, 64))
    exact = apply_rotary_emb_qwen(x, table, use_real=False)
    assert error(qwen.rotate(x, qwen.real_table(table)), exact) < 1e-4


HELD_OUT_TEXT = (
    "To make the sauce, melt the butter over a low heat and stir in the flour. Add the milk a "
    "little at a time, then season it with salt and nutmeg. It keeps for two days in the fridge."
)


def test_smoothing_and_the_low_rank_branch_beat_plain_rounding_on_gpt2():
    pytest.importorskip("transformers")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    except OSError as cause:
        pytest.skip(f"can't download distilgpt2: {cause}")

    names = ("h.1.attn.c_attn", "h.2.attn.c_proj", "h.3.mlp.c_fc", "h.4.mlp.c_proj")

    def inputs_by_layer(tokens):
        caught = {}
        with ExitStack() as hooks:
            for module in map(model.transformer.get_submodule, names):
                hooks.enter_context(module.register_forward_pre_hook(caught.__setitem__))
            model.transformer(tokens)
        return {module: arguments[0].bfloat16() for module, arguments in caught.items()}

    # The model writes its own calibration text.
    start = torch.full((24, 1), tokenizer.bos_token_id)
    written = model.generate(
        start,
        attention_mask=torch.ones_like(start),
        do_sample=True,
        min_new_tokens=24,
        max_new_tokens=24,
    )
    calibration = inputs_by_layer(written)
    held_out = inputs_by_layer(tokenizer(HELD_OUT_TEXT, return_tensors="pt").input_ids)

    ratios = {"smoothing": [], "low rank": [], "both": []}
    for name in names:
        transposed = model.transformer.get_submodule(name)
        layer = nn.Linear(*transposed.weight.shape, bias=False, dtype=torch.bfloat16)
        layer.weight.copy_(transposed.weight.T)
        seen = quantize.Inputs()
        for texts in calibration[transposed].split(6):
            seen.record(layer, (texts,))
        x = held_out[transposed]
        plain, *improved = (
            error(quantize.fit_nvfp4(layer, seen, rank, strengths)[0](x), layer(x))
            for rank, strengths in [(0, [None]), (0, [0.5]), (32, [None]), (32, quantize.STRENGTHS)]
        )
        for method, value in zip(ratios, improved, strict=True):
            ratios[method].append(value / plain)
    assert max(ratios["both"]) < 0.95, ratios
    assert sum(ratios["both"]) < min(sum(ratios["smoothing"]), sum(ratios["low rank"]))


def test_row_scales_keep_a_quiet_token_that_one_scale_loses():
    layer, x = nn.Linear(64, 64, bias=False, dtype=torch.bfloat16), torch.randn(8, 64).bfloat16()
    x[0] *= 1e6
    errors = {kind: error(fit(kind, layer, x)(x)[1:], layer(x)[1:]) for kind in ("fp8", "fp8_row")}
    assert errors["fp8_row"] < 0.06 < 0.5 < errors["fp8"]


@pytest.mark.slow
def test_the_triton_kernels_are_right_in_the_interpreter():
    pytest.importorskip("triton"), pytest.importorskip("diffusers")
    command = [sys.executable, "-m", "tests.workloads.diffusion_kernels"]
    subprocess.run(command, env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)
