"""The workload on a CPU: the tiny built-in model, and saved pipelines with text encoders."""

import io
import json
import re
from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from runner import BadInput, Sizes, Skip
from runner.workload import stage_recorder
from workloads.diffusion import Diffusion, attention8, evidence, quantize, qwen, structure
from workloads.diffusion.generate import Painter
from workloads.diffusion.settings import Settings

pytest.importorskip("diffusers")

QUICK = {"steps": 3, "images": 1, "calibration_steps": 2}
LAYER = "transformer_blocks.1.attn.to_v"


def job(precision="fp8", shapes=((64, 64),), seed=0, **keys):
    workload = Diffusion(**QUICK | keys)
    workload.device, workload.precision, workload.seed = torch.device("cpu"), precision, seed
    return workload, workload.problems(Sizes(shapes)), workload.implementations()


def run(name, after_load=lambda row: None, **keys):
    """One row at one size, in the runner's order. Returns its check, its report and its stages."""
    workload, (problem,), rows = job(name.partition("_")[0], **keys)
    row, stages = rows[name], Counter()

    @contextmanager
    def record(stage):
        yield
        stages[stage] += 1

    token = stage_recorder.set(record)
    try:
        row.load()
        after_load(row)
        case = workload.case(problem)
        call = row.bind(problem, case)
        checked = case.check(call.run())
        for _ in range(call.samples):
            call.run()
        call.evidence(lambda: record("probe"))
        return checked, call.report(), stages
    finally:
        row.close()
        stage_recorder.reset(token)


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
    assert Image.open(io.BytesIO(report.files["image.png"])).size == (96, 64)
    # Calibration, the bf16 reference and the evidence add nothing to the stages' times.
    assert stages == {"model_load": 1, "quantize": 1, "denoise": 3, "step": 9, "vae": 3, "probe": 1}


def test_a_broken_layer_or_a_tight_limit_makes_the_row_wrong():
    def break_scale(row):
        row.painter.transformer.get_submodule(LAYER).weight_scale.mul_(64)

    assert "latent error" in run("fp8_eager", break_scale)[0].wrong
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


def test_row_scales_are_saved_and_loaded(tmp_path):
    path = str(tmp_path / "rows.safetensors")
    saved, loaded = run("fp8_eager", scaling="row", save=path), run("fp8_eager", checkpoint=path)
    assert 0 < saved[0].error == loaded[0].error < 0.05
    assert (loaded[1].metrics["fp8_scaling"], loaded[1].metrics["fp8_layers"]) == ("row", 14)


def test_8_bit_attention_serves_the_rows_transformer_alone(monkeypatch):
    keys = {"rows": ["bf16_attention8"], "blocks": 1}
    with pytest.raises(Skip, match="needs a Hopper card"):
        run("bf16_attention8", **keys)

    def negated(q, k, v, causal, scale):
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
        ({"safety": "*.to_q"}, "list of strings"),
        ({"checkpoint": "nowhere.safetensors"}, "no checkpoint file"),
        ({"checkpoint": "a.safetensors", "safety_worst": 2}, "quantized already"),
        ({"save": "a.pt"}, "must name a .safetensors file"),
        ({"save": "nowhere/a.safetensors"}, "create the folder"),
        ({"save": "a.safetensors", "precision": "bf16"}, "needs a quantized row"),
        ({"model": "/no/such/folder"}, "can't read model_index.json"),
        ({"model": "a/b", "blocks": 2}, "built-in model"),
        ({"steps": 0}, "steps must be a whole number from 1"),
        ({"images": [1, 2]}, "2 entries for 1 sizes"),
        ({"images": "many"}, "images must be a whole number"),
        ({"guidance": float("nan")}, "guidance must be a number"),
        ({"profile_step": 3}, "use 0 to 2"),
        ({"rows": ["nvfp4_eager"]}, "precision=fp8 offers"),
        ({"compiler": "evil.module"}, "inductor or aot_eager"),
        ({"calibration_prompts": []}, "one or more"),
    ],
)
def test_bad_input_is_refused_before_anything_loads(keys, message):
    with pytest.raises(BadInput, match=message):
        job(**keys)


def test_no_quantized_layer_is_an_error():
    with pytest.raises(BadInput, match="no layer is in nvfp4"):
        run("nvfp4_eager", safety=["*"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "nvfp4.safetensors"
    return path, run("nvfp4_eager", save=str(path), safety=[LAYER], rank=8)


def test_a_checkpoint_gives_the_same_image_without_calibration(saved, monkeypatch):
    path, (checked, report, _) = saved
    monkeypatch.delattr(quantize, "calibrate")
    again, report_again, stages = run("nvfp4_eager", checkpoint=str(path))
    assert (again, report_again) == (checked, report)
    assert report.metrics["rank"] == 8
    assert "quantize" not in stages


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("fp8_eager", {}, "holds nvfp4 weights, not fp8"),
        ("nvfp4_eager", {"blocks": 1}, "that the model lacks"),
        ("nvfp4_eager", {"blocks": 3}, "missing in the file"),
        ("nvfp4_eager", {"seed": 1}, "made from other weights"),
    ],
)
def test_a_checkpoint_of_another_model_is_refused(saved, name, keys, message):
    with pytest.raises(BadInput, match=message):
        run(name, checkpoint=str(saved[0]), **keys)


def test_a_damaged_checkpoint_is_refused(saved, tmp_path):
    good, bad = saved[0], tmp_path / "bad.safetensors"
    with safe_open(good, "pt") as file:
        metadata = file.metadata()
    tensors = load_file(good)
    widened = tensors | {f"{LAYER}.codes": tensors[f"{LAYER}.codes"].bfloat16()}
    for write, message in [
        (lambda: bad.write_bytes(good.read_bytes()[:-100]), "damaged"),
        (lambda: bad.write_bytes(b""), "damaged"),
        (lambda: save_file(tensors, bad), "is not a runner-diffusion-1 checkpoint"),
        (lambda: save_file(widened, bad, metadata), "codes is stored as torch.bfloat16"),
    ]:
        write()
        with pytest.raises(BadInput, match=message):
            run("nvfp4_eager", checkpoint=str(bad))


def tiny_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = {word: index for index, word in enumerate(["?", "_", "A", "lighthouse", "at", "dusk"])}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="_", model_max_length=24)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Flux embeds its guidance and has two kinds of block; PixArt batches its guidance."""
    import diffusers as d
    import transformers as t

    torch.manual_seed(0)
    t5 = t.T5EncoderModel(t.T5Config(vocab_size=8, d_model=32, d_ff=32, d_kv=4, num_layers=1))
    clip = t.CLIPTextConfig(
        vocab_size=8, hidden_size=32, intermediate_size=32, num_hidden_layers=1, eos_token_id=1
    )
    vae = d.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 3,
        up_block_types=["UpDecoderBlock2D"] * 3,
        block_out_channels=[4] * 3,
        norm_num_groups=1,
        shift_factor=0.0,
    )
    heads = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 32}
    pipelines = {
        "flux": d.FluxPipeline(
            scheduler=d.FlowMatchEulerDiscreteScheduler(),
            vae=vae,
            text_encoder=t.CLIPTextModel(clip),
            tokenizer=tiny_tokenizer(),
            text_encoder_2=t5,
            tokenizer_2=tiny_tokenizer(),
            transformer=d.FluxTransformer2DModel(
                **heads,
                in_channels=16,
                num_single_layers=1,
                joint_attention_dim=32,
                pooled_projection_dim=32,
                axes_dims_rope=(8, 12, 12),
                guidance_embeds=True,
            ),
        ),
        "pixart": d.PixArtSigmaPipeline(
            scheduler=d.DDIMScheduler(),
            vae=vae,
            text_encoder=t5,
            tokenizer=tiny_tokenizer(),
            transformer=d.PixArtTransformer2DModel(
                **heads, sample_size=8, cross_attention_dim=64, caption_channels=32
            ),
        ),
    }
    root = tmp_path_factory.mktemp("pipelines")
    for name, pipeline in pipelines.items():
        pipeline.save_pretrained(root / name)
    return root


@pytest.mark.parametrize(
    ("model", "name", "blocks"), [("flux", "fp8_eager", 2), ("pixart", "nvfp4_eager", 1)]
)
def test_a_saved_pipeline_runs_with_its_text_encoder(folders, tmp_path, model, name, blocks):
    keys = {"model": str(folders / model), "guidance": 3.0, "shapes": [(32, 32)]}
    path = str(tmp_path / "quantized.safetensors")
    checked, report, stages = run(name, save=path, **keys)
    assert (checked.wrong, report.wrong) == ("", "")
    assert checked.error > 0
    metrics = report.metrics
    assert (metrics["weights"], metrics["stages"]) == ("pretrained", "text_encoder+denoise+vae")
    assert (metrics["blocks"], metrics["bf16_layers"], metrics["kv_cache"]) == (blocks, 0, False)
    assert (stages["text_encoder"], stages["denoise"], stages["vae"]) == (2, 2, 2)
    assert run(name, checkpoint=path, **keys)[0] == checked


def test_a_size_that_a_pipeline_would_round_is_an_error(folders):
    with pytest.raises(BadInput, match="when asked for 36x36"):
        run("bf16_eager", model=str(folders / "flux"), shapes=[(36, 36)])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"_class_name": "P", "unet": ["diffusers", "UNet"]}, "no transformer, only unet"),
        ({"_class_name": "P", "transformer": ["mine", "Net"]}, "code of its own"),
        ({"_class_name": ["mine", "P"], "transformer": ["diffusers", "Net"]}, "code of its own"),
    ],
)
def test_a_pipeline_of_another_kind_is_refused(tmp_path, index, message):
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(BadInput, match=message):
        job(model=str(tmp_path))


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("nvjet_sm90_qqtst_128x128_128x6_2x1_v_bz_coopA_algo2_TNN", "FP8_GEMM"),
        ("fp8_gemm_hopper", "FP8_GEMM"),
        ("sm89_xmma_gemm_e4m3bf16_e4m3f32_f32_tn_n_tilesize128x64x64", "FP8_GEMM"),
        ("cutlass3x_sm100_bstensorop_s256x256x64gemm_block_scaled_ue4m3xf4_ue4m3xf4", "FP4_GEMM"),
        ("cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7", "FUSED_ATTENTION"),
        (
            "cutlass3x_sm100_tensorop_s64x256x32gemm_f8_f8_f32_bf16_bf16_64x256x128_1x1x1",
            "FP8_GEMM",
        ),
        ("nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT", None),
        ("void at::native::elementwise_kernel<c10::Float8_e4m3fn>", None),
        ("triton_poi_fused__scaled_dot_product_flash_attention__scaled_mm_3", None),
        ("fmha_cutlassF_f32_aligned_64x64_rf_sm80", None),
    ],
)
def test_a_kernel_counts_only_as_what_it_is(kernel, kind):
    kinds = ("FP8_GEMM", "FP4_GEMM", "FUSED_ATTENTION")
    found = [name for name in kinds if re.search(getattr(evidence, name), kernel)]
    assert found == ([kind] if kind else [])


def test_native_nvfp4_must_show_fp4_kernels():
    audit = structure.Audit(
        blocks=2, fp8=3, nvfp4=11, bf16=0, emulated_fp8=0, emulated_nvfp4=0, rank=8, weight_bytes=1
    )
    assert evidence.expected(audit, torch.device("cuda"), (2,), None) == {
        evidence.FP8_GEMM: 6,
        evidence.FP4_GEMM: 22,
        evidence.FUSED_ATTENTION: ">=4",
    }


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
