"""Real engines on a real GPU, with whichever TensorRT is installed."""

import logging

import pytest
import torch

from runner import Skip
from workloads.common.tensorrt import engine as engine_module
from workloads.common.tensorrt.build import BuildSettings, cached_engine
from workloads.common.tensorrt.library import find_library
from workloads.common.tensorrt.rules import EngineError, Profile
from workloads.dit_engine.engine_rows import describe_gpu
from workloads.dit_engine.fills import seeded

pytest.importorskip("onnxscript")

from tests.workloads.dit_support import error, loaded, make, write_linear, write_onnx

# 1 comes first: TensorRT-RTX would carry its kernels for that length over to the next ones.
LENGTHS = [1, 32, 33, 64, 128, 256, 512, 1024, 2048, 4096]


@pytest.fixture(autouse=True)
def library(needs_gpu):
    try:
        found = find_library("auto")
    except Skip as missing:
        pytest.skip(str(missing))
    if not found.can_build:
        pytest.skip("needs a TensorRT that builds engines")
    tf32 = torch.backends.cuda.matmul.allow_tf32
    yield found
    torch.backends.cuda.matmul.allow_tf32 = tf32


@pytest.fixture
def plan(library, tmp_path):
    """Builds an engine file, as a user would bring it."""

    def build(model, *profiles):
        file = write_onnx(tmp_path, model) if isinstance(model, str) else model
        settings = BuildSettings(
            [Profile(*p) for p in profiles], describe_gpu(torch.device("cuda"))
        )
        return cached_engine(library, file, settings)

    return build


def normal(name, *shape):
    return torch.randn(shape, generator=seeded(0, name)).cuda()


@pytest.mark.parametrize("precision", ["bf16", "fp16", "tf32", "fp32"])
def test_builtin_engine_matches_torch_at_every_length(library, precision):
    workload = make("cuda", precision, model="tiny")
    if (library.name, precision) == ("tensorrt_rtx", "fp32"):
        with pytest.raises(Skip, match="as TF32"), loaded(workload, "engine"):
            pass
        return
    with loaded(workload, "engine") as bind:
        for length in LENGTHS:
            case, call = bind(length)
            assert error(case, call) < case.tolerance, length


@pytest.mark.parametrize("name", ["eager", "compile", "cuda_graph", "engine"])
def test_calls_at_one_length_each_answer_for_their_own_inputs(name):
    with loaded(make("cuda", model="tiny"), name) as bind:
        for length in (1, 64):
            bound = [bind(length) for _ in range(3)]
            assert not torch.equal(bound[0][0].inputs[0], bound[1][0].inputs[0])
            for case, call in (bound[index] for index in (1, 0, 2, 0)):
                assert error(case, call) < case.tolerance, length


def test_compile_serves_every_length_without_recompiling():
    with (
        loaded(make("cuda", model="tiny"), "compile") as bind,
        torch.compiler.set_stance("fail_on_recompile"),
    ):
        for length in LENGTHS[1:]:
            case, call = bind(length)
            assert error(case, call) < case.tolerance, length


def test_profiles_are_switched_and_gaps_skipped(plan, library):
    file = plan("scale", (1, 8, 16), (64, 128, 256))
    with loaded(make("cuda", engines={"a": file}), "a") as bind:
        for length, profile in [(8, 0), (256, 1), (1, 0), (64, 1)]:
            _, call = bind(length)
            assert torch.equal(call.run()["y"], normal("x", 1, 4, length) / 2)
            metrics = call.report().metrics
            assert (metrics["profile"], metrics["runtime"]) == (profile, library.title)
            assert metrics["engine_bytes"] == file.stat().st_size
        with pytest.raises(Skip, match="1 to 16, 64 to 256"):
            bind(32)


def test_a_fixed_length_is_served(plan):
    workload = make(
        "cuda", engines={"a": plan("scale", (8, 8, 8))}, inputs={"x": {"shape": [1, 4, "L"]}}
    )
    with loaded(workload, "a") as bind:
        assert bind(8)[1].run()["y"].shape == (1, 4, 8)
        with pytest.raises(Skip, match="8 only"):
            bind(16)


def test_engines_of_different_types_get_the_same_inputs(tmp_path):
    files = {name: write_onnx(tmp_path, name) for name in ("scale", "scale_fp16")}
    workload, found = make("cuda", engines=files), {}
    for label in files:
        with loaded(workload, label) as bind:
            found[label] = bind(512)[1].report().metrics
    assert found["scale"]["difference"] == 0
    assert found["scale_fp16"]["difference_from"] == "scale"
    assert 1e-5 < found["scale_fp16"]["difference"] < 1e-3


def test_output_that_is_not_finite_is_wrong(tmp_path):
    with loaded(make("cuda", engines={"a": write_onnx(tmp_path, "log")}), "a") as bind:
        case, call = bind(32)
        assert "of y are not finite" in case.check(call.run()).wrong


def test_integer_boolean_and_scalar_inputs(tmp_path):
    rules = {"ids": {"fill": "L / 4"}, "gain": {"fill": 3}}
    workload = make("cuda", engines={"a": write_onnx(tmp_path, "typed")}, inputs=rules)
    with loaded(workload, "a") as bind:
        outputs = bind(8)[1].run()
        assert outputs["y"].tolist() == [[6.0] * 8]
        assert outputs["closed"].tolist() == [[False] * 8]


def test_shape_input(tmp_path):
    rules = {"size": {"shape": [2, "L"]}, "x": {"fill": 7}}
    entry = {"file": str(write_onnx(tmp_path, "shape_input")), "profiles": [[2, 4, 8]]}
    with loaded(make("cuda", engines={"a": entry}, inputs=rules), "a") as bind:
        for length in (3, 8):
            assert bind(length)[1].run()["y"].tolist() == [[7.0] * length] * 2
        with pytest.raises(Skip, match="2 to 8"):
            bind(9)


def test_output_from_the_allocator(plan, monkeypatch):
    # TensorRT-RTX builds no operator with a data-dependent shape, but any output may use this path.
    monkeypatch.setattr(engine_module, "_is_known", lambda shape: False)
    with loaded(make("cuda", engines={"a": plan("scale", (1, 8, 4096))}), "a") as bind:
        for length in (8, 4096, 3):
            assert torch.equal(bind(length)[1].run()["y"], normal("x", 1, 4, length) / 2)


@pytest.mark.parametrize("own_stream", [False, True])
def test_run_is_ordered_with_the_current_stream(plan, own_stream):
    stream = torch.cuda.Stream() if own_stream else torch.cuda.default_stream()
    workload = make("cuda", engines={"a": plan("scale", (1, 8, 16))})
    with torch.cuda.stream(stream), loaded(workload, "a") as bind:
        _, call = bind(8)
        output = call.run()["y"]
        torch.cuda._sleep(50_000_000)
        output.fill_(torch.nan)
        assert call.run()["y"].isfinite().all()
        torch.cuda.synchronize()
        assert output.isfinite().all()


DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "header only": lambda data: data[:10],
    "not an engine": lambda data: b"not an engine\n" * 100,
    "another version": lambda data: data[:8] + bytes([data[8] - 1]) + data[9:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_engine_fails_in_tensorrts_words(plan, tmp_path, caplog, damage):
    good, bad = plan("scale", (1, 8, 16)), tmp_path / "bad.plan"
    bad.write_bytes(DAMAGE[damage](good.read_bytes()))
    workload = make("cuda", engines={"bad": bad, "good": good}, plugins=["absent_plugin"])
    with (
        pytest.raises(EngineError, match=r"can't load bad\.plan") as raised,
        loaded(workload, "bad"),
    ):
        pass
    logged = [r.message for r in caplog.records if r.levelno == logging.ERROR]
    assert " ".join(logged[0].split()) in str(raised.value)
    assert "plugin absent_plugin did not load" in str(raised.value)
    with loaded(workload, "good") as bind:
        assert bind(8)[1].run()["y"].isfinite().all()


def free_bytes():
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def test_closing_frees_the_device_memory(plan, tmp_path):
    """Reads the whole card's free memory, so it needs the card to itself."""
    weight_bytes = 4 * 4096**2
    file = plan(write_linear(tmp_path, 4096), (1, 8, 16))
    workload = make("cuda", engines={str(n): file for n in range(31)}, inputs={})
    free, calls = [], []
    for label in workload.implementations():
        with loaded(workload, label) as bind:
            calls.append(bind(8)[1])  # a call that outlives its engine must not hold it
            reported, while_loaded = calls[-1].report().metrics["device_memory_bytes"], free_bytes()
        free.append(free_bytes())
        assert weight_bytes <= reported <= free[-1] - while_loaded
    # The first engine also loads TensorRT's own kernels, which stay. Free memory is counted in
    # pages of 2 MiB, and one of them may go to the driver.
    assert free[0] - free[-1] <= 2**21
