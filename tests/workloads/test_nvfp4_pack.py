from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import save_file

from runner import BadInput, Problem, Sizes, Skip
from runner.kernels import nvfp4_pack, nvfp4_unpack
from runner.kernels.nvfp4 import reference
from workloads.nvfp4_pack import Nvfp4Pack, packers

VIDEO = yaml.safe_load((Path(__file__).parents[2] / "conf/sizes/video_dit.yaml").read_text())


def make(precision="bf16", **options):
    workload = Nvfp4Pack(**options)
    workload.device, workload.precision, workload.seed = torch.device("cpu"), precision, 0
    return workload


def video_shapes(**changes):
    problems = make().problems(Sizes([], VIDEO["params"] | changes))
    return {problem.name: problem.shape for problem in problems}


def test_video_tokens_follow_from_the_clip():
    tokens = 30 * 17 * 32 + 93
    assert video_shapes(attention=4096) == {
        "attention_qkv": (tokens, 5120),
        "attention_out": (tokens, 4096),
        "mlp_in": (tokens, 5120),
        "mlp_out": (tokens, 13824),
    }
    assert video_shapes(width=33, height=32, frames=1, text_tokens=0)["mlp_in"] == (2, 5120)
    assert video_shapes(frames=121, spatial_stride=16)["mlp_in"][0] == 60 * 34 * 31 + 93


@pytest.mark.parametrize("change", [{"frames": 0}, {"width": 9.5}, {"mlp": "big"}, {"fps": 24}])
def test_bad_video_parameters_are_named(change):
    with pytest.raises(BadInput, match=next(iter(change))):
        video_shapes(**change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convention": "mx"}, "comfy, torchao"),
        ({"distribution": "uniform"}, "gaussian, outliers"),
        ({"tensors": ["x"]}, "workload.activations=FILE"),
        ({"activations": ["a.npy", "b.npy"]}, "Expected `str"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(BadInput, match=message):
        Nvfp4Pack(**options)


def test_absent_libraries_have_no_rows_and_the_launch_width_is_a_param(monkeypatch):
    monkeypatch.setattr(packers, "find_spec", lambda module: None)
    assert list(make().implementations()) == ["reference", "ours"]
    assert make().implementations()["ours"](threads=256).threads == 256
    with pytest.raises(BadInput, match="64, 128, 256, 512"):
        make().implementations()["ours"](threads=100)


def test_bytes_are_input_codes_and_scales_and_the_scale_costs_a_pass():
    problem = Problem((128, 1024), "fp32")
    count = 128 * 1024
    assert make("fp32").case(problem).bytes == 4 * count + count / 2 + count / 16
    workload = make("fp32", include_scale=True)
    case = workload.case(problem)
    assert case.bytes == 8 * count + count / 2 + count / 16
    assert case.inputs[1] is None
    assert not case.check(workload.implementations()["reference"].bind(problem, case).run()).wrong


def test_outliers_are_whole_channels():
    x, scale = make("fp16", distribution="outliers").case(Problem((256, 1000), "fp16")).inputs
    assert x.dtype == torch.float16
    assert scale == reference.tensor_scale(x)
    assert (x.float().std(0) > 10).sum() == 10


@pytest.mark.parametrize(("shape", "precision"), [((16, 16), "fp16"), ((16, 20), "bf16")])
def test_torchao_skips_what_it_cannot_pack(shape, precision):
    problem = Problem(shape, precision)
    with pytest.raises(Skip, match="torchao"):
        packers.TorchAO().bind(problem, make(precision).case(problem))


@pytest.mark.skipif(len(packers.installed_libraries()) < 2, reason="needs the nvfp4-rivals extra")
def test_command_with_libraries_and_a_users_packers(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from runner.kernels import nvfp4_pack\n"
        "def pack(x, scale):\n"
        "    return nvfp4_pack(x, scale)[:2]\n"
        "def swapped(x, scale):\n"
        "    codes, scales = pack(x, scale)\n"
        "    return codes << 4 | codes >> 4, scales\n"
    )
    outcome = cli(
        *("workload=nvfp4_pack", "device=cpu", "sizes=130x64", "iterations=quick"),
        "+workload.impls.right=mine.py:pack",
        "+workload.impls.swapped=mine.py:swapped",
    )
    rows = outcome.rows.set_index("impl")
    assert outcome.code == 1
    assert rows.status.to_dict() == {
        "reference": "ok",
        "ours": "skipped",
        "comfy_kitchen": "ok",
        "torchao": "ok",
        "right": "ok",
        "swapped": "wrong",
    }
    row = rows.loc["reference"]
    assert (row.input_shape, row.code_shape, row.scale_shape) == ("130x64", "144x32", "256x4")
    assert row.bytes == 130 * 64 * 2 + 144 * 32 + 256 * 4
    assert (row.unit, row.speedup) == ("GB/s", 1)
    assert row.rate == pytest.approx(row.bytes / row.median_s / 1e9)
    assert 0 < row.rate_p95 <= row.rate
    assert rows.code_diffs["right"] == 0 < rows.code_diffs["swapped"]


def test_command_with_a_file_of_activations(cli, tmp_path):
    save_file({"a": torch.randn(2, 9, 32), "b": torch.randn(5, 48)}, tmp_path / "x.safetensors")
    options = ("workload=nvfp4_pack", "device=cpu", "workload.activations=x.safetensors")
    outcome = cli(*options, "iterations=quick")
    rows = outcome.rows.query("impl == 'reference'")
    assert outcome.code == 0
    assert rows[["case", "size"]].to_numpy().tolist() == [["a", "18x32"], ["b", "5x48"]]

    outcome = cli(*options, "workload.tensors=[c]")
    assert (outcome.code, outcome.run) == (2, None)
    assert "It has: a, b" in outcome.err


def test_the_public_functions_work_on_a_cpu():
    x = torch.tensor([[2688.0, -448.0, 0.0]])
    assert torch.equal(nvfp4_unpack(*nvfp4_pack(x), shape=x.shape), x)


@pytest.mark.parametrize(("shape", "block"), [((64, 32), 16), ((1, 1024), 16), ((64, 20), 20)])
def test_a_file_is_read_once_and_each_set_moves_its_blocks(tmp_path, shape, block):
    x = torch.arange(shape[0] * shape[1]).float().view(shape)
    save_file({"a": x}, tmp_path / "x.safetensors")
    workload = make("fp32", activations=tmp_path / "x.safetensors")
    (problem,) = workload.problems(Sizes([]))
    torch.manual_seed(0)
    first = workload.case(problem).inputs[0]
    (tmp_path / "x.safetensors").unlink()
    second = workload.case(problem).inputs[0]
    assert not torch.equal(first, second)
    assert sorted(second.view(-1, block).tolist()) == x.view(-1, block).tolist()
