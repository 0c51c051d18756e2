"""Finding TensorRT, its plugins, and building real engines, which TensorRT-RTX does on a CPU."""

import dataclasses
import logging
import shutil
import sys
from pathlib import Path

import pytest

from runner import Skip
from workloads.common.tensorrt import build
from workloads.common.tensorrt.build import BuildSettings, cache_key, cached_engine
from workloads.common.tensorrt.library import PACKAGES, find_library
from workloads.common.tensorrt.rules import EngineError, InputRule, Profile
from workloads.dit_engine.builtin import BuiltinDit
from workloads.dit_engine.settings import parse_inputs

pytest.importorskip("tensorrt_rtx")

from tests.workloads.dit_support import PRESET, loaded, make, write_linear, write_onnx

SETTINGS = BuildSettings([Profile(1, 8, 16)], "a card")


@pytest.fixture
def rtx(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path / "cache"))
    return find_library("tensorrt_rtx")


def test_the_builtin_model_builds(rtx, caplog):
    caplog.set_level(logging.INFO, "tensorrt")
    dit = BuiltinDit("tiny", "bf16", seed=0)
    profiles = [Profile(1, 64, 256), Profile(256, 1024, 4096)]
    engine = cached_engine(
        rtx, dit.onnx_file(), BuildSettings(profiles, "a card", parse_inputs(PRESET))
    )
    weight_bytes = sum(weight.nbytes for weight in dit._weights.values())
    assert engine.stat().st_size > weight_bytes
    assert any(record.name == "tensorrt" for record in caplog.records)
    exported_at = dit.onnx_file().stat().st_mtime_ns
    assert BuiltinDit("tiny", "bf16", seed=0).onnx_file().stat().st_mtime_ns == exported_at


def test_a_copy_elsewhere_is_not_built_again(rtx, tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    engine = cached_engine(rtx, write_linear(first), SETTINGS)
    monkeypatch.setattr(build, "build_engine", None)
    copy = shutil.copytree(first, tmp_path / "second")
    assert cached_engine(rtx, copy / "linear.onnx", SETTINGS) == engine


def test_all_that_shapes_an_engine_is_in_its_key(tmp_path):
    model, plugin = write_linear(tmp_path), tmp_path / "plugin.so"

    def key(title="tensorrt 11.0", **changes):
        return cache_key(title, model, dataclasses.replace(SETTINGS, **changes))

    assert key(rules={"x": InputRule(fill=1)}) == key()
    keys = [key(), key("tensorrt 11.1"), key(gpu="another"), key(tf32=False)]
    keys += [key(profiles=[Profile(1, 9, 16)]), key(rules={"x": InputRule((1, "L", 4))})]
    for content in ("old", "new"):
        plugin.write_text(content)
        keys.append(key(plugins=[str(plugin)]))
    graph = model.read_bytes()
    assert write_linear(tmp_path, seed=1).read_bytes() == graph  # only the weights' file differs
    keys.append(key())
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("graph", "shapes"),
    [("batched", {"tokens": [2, "L", None]}), ("shape_input", {"size": [2, "L"]})],
)
def test_open_axes_need_a_rule(rtx, tmp_path, graph, shapes):
    model = write_onnx(tmp_path, graph)
    with pytest.raises(EngineError, match=f"workload.inputs.{next(iter(shapes))}.shape"):
        cached_engine(rtx, model, SETTINGS)
    rules = parse_inputs({name: {"shape": shape} for name, shape in shapes.items()})
    assert cached_engine(rtx, model, dataclasses.replace(SETTINGS, rules=rules)).stat().st_size


def test_an_unknown_operator_fails_in_tensorrts_words_and_caches_nothing(rtx, tmp_path):
    with pytest.raises(EngineError, match=r"parse plugin\.onnx: .*CopyPlugin is not supported"):
        cached_engine(rtx, write_onnx(tmp_path, "plugin"), SETTINGS)
    assert not list(tmp_path.rglob("*.plan"))


def test_damaged_onnx_files(rtx, tmp_path):
    model = write_linear(tmp_path)
    weights = tmp_path / "weights.bin"
    weights.write_bytes(weights.read_bytes()[:8])
    with pytest.raises(EngineError, match=r"weights\.bin, which is truncated"):
        cached_engine(rtx, model, SETTINGS)
    weights.unlink()
    with pytest.raises(EngineError, match=r"weights\.bin, which is missing"):
        cached_engine(rtx, model, SETTINGS)
    for length in (40, 2):
        model.write_bytes(model.read_bytes()[:length])
        with pytest.raises(EngineError, match="truncated or not an ONNX file"):
            cached_engine(rtx, model, SETTINGS)


def test_python_plugins_register_with_tensorrt(rtx, tmp_path, monkeypatch):
    source = """
import tensorrt_rtx as trt

creator = trt.IPluginCreatorV3One()
creator.name, creator.plugin_version, creator.plugin_namespace = {!r}, "1", ""
creator.field_names = trt.PluginFieldCollection([])
assert trt.get_plugin_registry().register_creator(creator, "")
"""
    (tmp_path / "dit_kit").mkdir()
    (tmp_path / "dit_kit/ops.py").write_text(source.format("FromModule"))
    (tmp_path / "single.py").write_text(source.format("FromFile"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    plugins = [str(tmp_path / "dit_kit.ops"), str(tmp_path / "single.py")]
    assert rtx.load_plugins(plugins) == rtx.load_plugins(plugins) == []
    registry = rtx.trt.get_plugin_registry()
    for name in ("FromModule", "FromFile"):
        assert registry.deregister_creator(registry.get_creator(name, "1", ""))


def test_a_plugin_library_registers_with_tensorrt(tmp_path):
    folder = Path(pytest.importorskip("tensorrt_lean_libs").__file__).parent
    (plugin,) = folder.glob("libnvinfer_vc_plugin.so*")
    lean = find_library("tensorrt_lean")
    registry = lean.trt.get_plugin_registry()
    before = {creator.name for creator in registry.all_creators}
    (failure,) = lean.load_plugins([str(tmp_path / "gone.so"), str(plugin)])
    assert "gone.so: cannot open shared object file" in failure
    assert "ROIAlign_TRT" in {creator.name for creator in registry.all_creators} - before


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    search = find_library.__wrapped__
    monkeypatch.setattr("workloads.dit_engine.engine_rows.find_library", search)
    for name in PACKAGES:
        monkeypatch.setitem(sys.modules, name, None)
    message = r"needs a CUDA GPU, and tensorrt is not installed \(pip install tensorrt\)"
    with pytest.raises(Skip, match=message), loaded(make(), "engine"):
        pass
    with pytest.raises(Skip, match="pip install tensorrt-lean"):
        search("tensorrt_lean")

    monkeypatch.delitem(sys.modules, "tensorrt")
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.11: not found')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EngineError, match="tensorrt is installed but does not import: libnvinfer"):
        search("auto")
