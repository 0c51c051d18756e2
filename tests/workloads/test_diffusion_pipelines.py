"""Pipelines other than the built-in one: saved ones with text encoders, and unusual kinds."""

import json
from types import SimpleNamespace

import diffusers
import pytest
import torch

from runner import BadInput
from tests.workloads.diffusion_support import job, run
from workloads.diffusion.generate import Painter, unguided_scale


def bare(name):
    """The real class, without its models."""
    return object.__new__(getattr(diffusers, name))


@pytest.mark.parametrize(
    ("name", "scale"), [("ZImagePipeline", 0), ("SanaPipeline", 1), ("FluxPipeline", 1)]
)
def test_no_guidance_is_none_in_every_pipeline(name, scale):
    assert unguided_scale(bare(name)) == scale


def test_a_video_pipeline_is_refused_as_one():
    pipeline = bare("WanPipeline")
    pipeline.transformer = None
    model = SimpleNamespace(load=lambda: pipeline, pipeline_class="WanPipeline")
    with pytest.raises(BadInput, match="WanPipeline makes video"):
        Painter(model)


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
    import transformers as t

    torch.manual_seed(0)
    t5 = t.T5EncoderModel(t.T5Config(vocab_size=8, d_model=32, d_ff=32, d_kv=4, num_layers=1))
    clip = t.CLIPTextConfig(
        vocab_size=8, hidden_size=32, intermediate_size=32, num_hidden_layers=1, eos_token_id=1
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 3,
        up_block_types=["UpDecoderBlock2D"] * 3,
        block_out_channels=[4] * 3,
        norm_num_groups=1,
        shift_factor=0.0,
    )
    heads = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 32}
    pipelines = {
        "flux": diffusers.FluxPipeline(
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
            vae=vae,
            text_encoder=t.CLIPTextModel(clip),
            tokenizer=tiny_tokenizer(),
            text_encoder_2=t5,
            tokenizer_2=tiny_tokenizer(),
            transformer=diffusers.FluxTransformer2DModel(
                **heads,
                in_channels=16,
                num_single_layers=1,
                joint_attention_dim=32,
                pooled_projection_dim=32,
                axes_dims_rope=(8, 12, 12),
                guidance_embeds=True,
            ),
        ),
        "pixart": diffusers.PixArtSigmaPipeline(
            scheduler=diffusers.DDIMScheduler(),
            vae=vae,
            text_encoder=t5,
            tokenizer=tiny_tokenizer(),
            transformer=diffusers.PixArtTransformer2DModel(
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
