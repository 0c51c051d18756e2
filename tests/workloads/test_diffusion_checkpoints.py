"""Quantized weights, saved and loaded."""

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from runner import BadInput
from tests.workloads.diffusion_support import LAYER, run
from workloads.diffusion import quantize

pytest.importorskip("diffusers")


def test_row_scales_are_saved_and_loaded(tmp_path):
    path = str(tmp_path / "rows.safetensors")
    saved, loaded = run("fp8_eager", scaling="row", save=path), run("fp8_eager", checkpoint=path)
    assert 0 < saved[0].error == loaded[0].error < 0.05
    assert (loaded[1].metrics["fp8_scaling"], loaded[1].metrics["fp8_layers"]) == ("row", 14)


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
