"""The workload on a CPU, with the tiny built-in model."""

import io
import json

import pytest
import torch
from PIL import Image

from runner import BadInput, Skip
from tests.workloads.diffusion_support import LAYER, job, run
from workloads.diffusion import attention8, qwen
from workloads.diffusion.generate import Painter
from workloads.diffusion.settings import Settings

pytest.importorskip("diffusers")


@pytest.mark.parametrize(("name", "layers"), [("fp8_eager", (14, 0)), ("nvfp4_eager", (3, 11))])
def test_a_quantized_row_is_held_to_bf16_without_a_baseline_row(name, layers):
    keys = {"safety": ["*.img_mlp.out"], "safety_worst": 1, "shapes": [(96, 64)], "images": 2}
    checked, report, stages = run(name, **keys)
    assert (checked.wrong, report.wrong) == ("", "")
    assert 0 < checked.error < 0.05
    assert 30 < checked.metrics["psnr_db"] < 100
    metrics = report.metrics
    assert (metrics["fp8_layers"], metrics["nvfp4_layers"], metrics["bf16_layers"]) == (*layers, 0)
    assert (metrics["weights"], metrics["stages"]) == ("random", "denoise+vae")
    assert (metrics["transformer_calls"], metrics["seeds"], metrics["kv_cache"]) == (3, "2 1", True)
    assert metrics["fp8_gemm"] == "fp32"
    assert Image.open(io.BytesIO(report.files["image.png"])).size == (96, 64)
    # Calibration, the bf16 reference and the evidence add nothing to the stages' times.
    assert stages == {"model_load": 1, "quantize": 1, "denoise": 3, "step": 9, "vae": 3, "probe": 1}


def test_a_broken_layer_or_a_tight_limit_makes_the_row_wrong():
    def break_scale(row):
        row.painter.transformer.get_submodule(LAYER).weight_scale.mul_(64)

    broken = run("fp8_eager", break_scale)[0]
    assert "latent error" in broken.wrong
    assert broken.files["image.png"] != broken.files["expected.png"]
    assert "workload.min_psnr=90" in run("fp8_eager", min_psnr=90)[0].wrong


def test_a_layer_put_back_to_bf16_makes_the_row_wrong():
    def restore(row):
        original = row.painter.with_fresh_transformer().transformer.get_submodule(LAYER)
        row.painter.transformer.set_submodule(LAYER, original)

    assert "layers changed" in run("fp8_eager", restore)[1].wrong


def test_extra_transformer_calls_make_the_row_wrong():
    def ignore_the_request(row):
        arguments = row.painter._arguments
        guided = row.painter.model.prompt_arguments(row.painter.pipeline, " ", "negative_")
        row.painter._arguments = lambda asked: arguments(asked) | guided | {"true_cfg_scale": 2}

    assert "took 6 transformer calls" in run("bf16_eager", ignore_the_request)[1].wrong


def test_guidance_doubles_the_calls_and_the_cache_can_be_off():
    checked, report, _ = run("fp8_eager", guidance=4.0, kv_cache=False)
    assert (checked.wrong, report.wrong) == ("", "")
    assert (report.metrics["transformer_calls"], report.metrics["kv_cache"]) == (6, False)


@pytest.mark.parametrize("guidance", [1.0, 3.0])
def test_the_qwen_rewrites_keep_the_latents(guidance):
    workload, (problem,), _ = job(shapes=[(96, 64)], guidance=guidance)
    painter, request = Painter(workload.job.model), workload.job.request(problem.shape)
    painter.transformer.float()  # In bf16 a matmul's rounding depends on its number of rows.
    embed = painter.model.prompt_arguments
    painter.model.prompt_arguments = lambda *a: {k: v.float() for k, v in embed(*a).items()}
    exact = painter.paint(request).latents
    layouts = []
    with qwen.rewritten(painter.transformer):
        painter.transformer.txt_in.register_forward_hook(lambda *_: layouts.append(1))
        torch.testing.assert_close(painter.paint(request).latents, exact, atol=1e-4, rtol=0)
    assert len(layouts) == painter.transformer_calls / request.steps


def test_8_bit_attention_serves_the_rows_transformer_alone(monkeypatch):
    keys = {"blocks": 1}
    with pytest.raises(Skip, match="needs a Hopper card"):
        run("bf16_attention8", **keys)

    def negated(q, k, v, causal, scale, quantize):
        return -attention8._TORCH(q, k, v, is_causal=causal, scale=scale)

    monkeypatch.setattr(attention8, "require", lambda device: None)
    monkeypatch.setattr(attention8, "attention", negated)
    checked, report, _ = run("bf16_attention8", **keys)
    assert "latent error" in checked.wrong  # So the reference kept torch's.
    assert report.metrics["attention"] == "8-bit"
    assert torch.nn.functional.scaled_dot_product_attention is attention8._TORCH


def test_an_accelerated_row_leaves_diffusers_as_it_was():
    from diffusers.models.transformers import transformer_qwenimage21 as source

    before = source.apply_rotary_emb_qwen
    checked, report, _ = run("nvfp4_accelerated", blocks=1, kv_cache=False)
    assert (checked.wrong, report.wrong, report.metrics["compiler"]) == ("", "", "aot_eager")
    assert source.apply_rotary_emb_qwen is before


@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ({}, [5, 2, 3, 1]),
        ({"images": 1}, [1, 1, 1, 1]),
        ({"images": [7, 2], "baseline_images": 4}, [7, 4, 2, 4]),
    ],
)
def test_the_number_of_timed_images(keys, counts):
    shapes, settings = [(1024, 1024), (2048, 2048)], Settings(**keys)
    found = [settings.timed_images(s, shapes, base) for s in shapes for base in (False, True)]
    assert found == counts


def test_the_profiled_step_is_the_eleventh_or_the_last():
    assert [Settings(steps=steps).profiled_step for steps in (40, 11, 4)] == [10, 10, 3]


def test_the_yaml_and_the_constructor_have_the_same_defaults(request):
    import yaml

    file = request.config.rootpath / "conf/workload/diffusion.yaml"
    keys = yaml.safe_load(file.read_text())["workload"]
    defaults = json.loads(json.dumps(vars(Settings())))
    assert {key: keys[key] for key in defaults} == defaults


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shapes": [(1000, 1024)]}, "multiples of 32 .* use 992 in place of 1000"),
        ({"shapes": [(64, 65536)]}, "use 32768"),
        ({"safety": ["*.to_z"]}, r"'\*.to_z' matches no layer.*transformer_blocks"),
        ({"safety": "*.to_q"}, "safety .* Expected `array`"),
        ({"checkpoint": "nowhere.safetensors"}, "no checkpoint file"),
        ({"checkpoint": "a.safetensors", "safety_worst": 2}, "quantized already"),
        ({"save": "a.pt"}, "must name a .safetensors file"),
        ({"save": "nowhere/a.safetensors"}, "create the folder"),
        ({"save": "a.safetensors", "precision": "bf16"}, "needs a quantized row"),
        ({"model": "/no/such/folder"}, "can't read model_index.json"),
        ({"model": "a/b", "blocks": 2}, "built-in model"),
        ({"steps": 0}, "steps is 0. Expected `int` >= 1"),
        ({"images": [1, 2]}, "2 entries for 1 sizes"),
        ({"images": "many"}, "images is 'many'. Expected `int"),
        ({"guidance": float("nan")}, "guidance is nan. Expected `float`"),
        ({"profile_step": 3}, "use 0 to 2"),
        ({"compiler": "evil.module"}, "inductor, aot_eager"),
        ({"gemm": "mine"}, "auto, cublas"),
        ({"calibration_prompts": []}, "length >= 1"),
    ],
)
def test_bad_input_is_refused_before_anything_loads(keys, message):
    with pytest.raises(BadInput, match=message):
        job(**keys)


def test_no_quantized_layer_is_an_error():
    with pytest.raises(BadInput, match="no layer is in nvfp4"):
        run("nvfp4_eager", safety=["*"])


def test_the_default_job_from_the_command_line(cli):
    done = cli("workload=diffusion", "device=cpu", "workload.steps=4")
    assert done.code == 0, done.out + done.err
    rows = done.rows.set_index("impl")
    assert rows.status.to_dict() == dict.fromkeys(
        ["bf16_eager", "fp8_eager", "fp8_accelerated"], "ok"
    )
    assert list(rows.samples) == [2, 5, 5]
    assert list(rows.emulated) == [False, True, True]
    assert list(rows.profile_step) == [3] * 3
    assert (rows.step_s < rows.denoise_s).all()
    assert (rows.denoise_s < rows.max_s).all()
    assert rows[["load_s", "warmup_s", "vae_s"]].gt(0).all(axis=None)
    assert rows.quantize_s.notna().tolist() == [False, True, True]
    for kind in ("image.png", "trace.json.gz"):
        assert len(list(done.run.glob(f"artifacts/*{kind}"))) == 3
