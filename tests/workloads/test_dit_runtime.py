"""Loading and running engines, against a stand-in that the real 11.x lean bindings keep honest.

tests/gpu/test_dit_engine.py runs the same code on real engines.
"""

import inspect
import json
import logging
import re

import pytest
import torch

from runner import Case, Problem, Skip
from workloads.common.tensorrt import engine
from workloads.common.tensorrt.library import Library
from workloads.common.tensorrt.rules import EngineError
from workloads.dit_engine import engine_rows
from workloads.dit_engine.fills import seeded

pytest.importorskip("tensorrt_lean")

import tensorrt_lean as lean

from tests.workloads import dit_standin as standin
from tests.workloads.dit_support import loaded, make, write_onnx


@pytest.fixture(autouse=True)
def on_standin(monkeypatch):
    library = Library("tensorrt_lean", standin.module())
    monkeypatch.setattr(engine_rows, "find_library", lambda choice: library)
    monkeypatch.setattr(engine_rows, "has_gpu", lambda device: True)
    monkeypatch.setattr(engine_rows, "describe_gpu", lambda device: "a card")
    monkeypatch.setattr(engine_rows, "Gpu", standin.Host)


@pytest.fixture
def plan(tmp_path):
    def write(name, *profiles, **traits):
        file = tmp_path / f"{name}.plan"
        file.write_text(json.dumps({"profiles": profiles, **traits}))
        return file

    return write


def test_every_runtime_call_fits_the_lean_bindings(plan):
    standin.USED.clear()
    with loaded(make(engines={"a": plan("a", (1, 8, 16), (32, 64, 64))}), "a") as bind:
        bind(64)[1].report()
    source = inspect.getsource(engine)
    classes = {"runtime": "Runtime", "engine": "ICudaEngine", "context": "IExecutionContext"}
    written = {
        f"{classes[owner]}.{member}"
        for owner, member in re.findall(r"self\._?(runtime|engine|context)\.(\w+)", source)
    }
    # Only TensorRT-RTX takes the branch that makes a runtime config.
    assert written - standin.USED == {"ICudaEngine.create_runtime_config"}
    assert lean.__version__.startswith("11.")
    assert standin.accepts(lean.IPluginRegistry.load_library, ("plugins.so",))


def test_the_signature_check_has_teeth():
    real = lean.ICudaEngine
    assert standin.accepts(real.get_tensor_profile_values, (0, "size"))
    assert not standin.accepts(real.get_tensor_profile_values, ("size", 0))
    assert not standin.accepts(real.get_tensor_profile_shape, ("x",))
    assert not standin.accepts(real.get_tensor_format, ("x",))


def test_every_type_that_we_name_exists():
    assert set(engine._DTYPES) <= set(lean.DataType.__members__)


def test_outputs_and_row(plan):
    file = plan("a", (1, 8, 16), (8, 64, 128))
    with loaded(make(engines={"a": file}), "a") as bind:
        for length in (128, 9):
            case, call = bind(length)
            expected = torch.randn(1, 4, length, generator=seeded(0, "x")) / 2
            outputs = call.run()
            assert torch.equal(outputs["y"], expected)
            assert torch.equal(outputs["kept"], expected[expected > 0])
            assert not case.check(outputs).wrong
        assert call.report().metrics == {
            "runtime": f"tensorrt_lean {lean.__version__}",
            "engine_bytes": file.stat().st_size,
            "profile": 0,
            "profile_min": 1,
            "profile_opt": 8,
            "profile_max": 16,
            "device_memory_bytes": 1000,
            "activation_bytes": 256,
            "inputs": "x[1,4,L] t[1] size[L]",
            "difference": 0,
            "difference_from": "a",
        }
        with pytest.raises(Skip, match="1 to 16, 8 to 128"):
            bind(129)


def test_calls_of_the_builtin_engine_coexist_and_share_one_set_up(plan, monkeypatch):
    rows, file = make().implementations()["engine"], plan("a", (1, 8, 16))
    monkeypatch.setattr(engine_rows, "INPUTS", ["x", "t"])
    monkeypatch.setattr(rows, "_engine_file", lambda library: file)
    cases = [Case(inputs=(torch.randn(1, 4, length), torch.randn(1))) for length in (9, 8, 8, 8)]
    with loaded(make(), rows):
        calls = [rows.bind(Problem(case.inputs[0].shape[2:], "bf16"), case) for case in cases[:2]]
        standin.USED.clear()
        calls += [rows.bind(Problem((8,), "bf16"), case) for case in cases[2:]]
        for index in (2, 1, 3, 3, 1):
            cases[index].inputs[0].add_(1)  # Seen only if the engine reads the tensor itself.
            assert torch.equal(calls[index].run()["y"], torch.mul(*cases[index].inputs))
        assert {used.partition(".")[2] for used in standin.USED} == {
            "set_tensor_address",
            "execute_async_v3",
        }
        assert torch.equal(calls[0].run()["y"], torch.mul(*cases[0].inputs))


def test_difference_is_from_the_first_sound_engine_at_each_length(plan):
    files = {
        "broken": plan("broken", (1, 8, 64), gain=float("inf")),
        "long": plan("long", (32, 32, 64)),
        "all": plan("all", (1, 8, 64), gain=1.25),
    }
    workload, found = make(engines=files), {}
    for label, rows in workload.implementations().items():
        with loaded(workload, rows) as bind:
            for length in (32,) if label == "long" else (8, 32):
                case, call = bind(length)
                assert bool(case.check(call.run()).wrong) == (label == "broken")
                report = call.report()
                assert bool(report.wrong) == (label == "broken" or (label, length) == ("all", 32))
                assert bool(report.doubt) == (report.metrics.get("difference_from") == label)
                metrics = report.metrics
                found[label, length] = metrics.get("difference_from"), metrics.get("difference")
    assert found["broken", 32] == (None, None)
    assert found["all", 8] == ("all", 0)
    assert found["all", 32] == ("long", pytest.approx(0.25))


def test_close_frees_the_engine_though_a_call_is_still_held(plan):
    with loaded(make(engines={"a": plan("a", (1, 8, 16))}), "a") as bind:
        _, call = bind(8)
        call.run()
        assert standin.ICudaEngine.alive == 1
    assert standin.ICudaEngine.alive == 0


def test_failure_to_load_quotes_the_log_and_the_missing_plugin(tmp_path, caplog):
    (file := tmp_path / "cut.plan").write_text("{")
    with (
        pytest.raises(EngineError, match=r"cut\.plan: Serialization assertion failed; plugin gone"),
        loaded(make(engines={"a": file}, plugins=["gone"]), "a"),
    ):
        pass
    assert ("tensorrt", logging.ERROR, "Serialization assertion\nfailed") in caplog.record_tuples


def test_an_engine_runs_without_a_plugin_that_it_does_not_need(plan):
    with loaded(make(engines={"a": plan("a", (1, 8, 16))}, plugins=["gone"]), "a") as bind:
        assert "No module named 'gone'" in bind(8)[1].report().metrics["plugin_errors"]


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        ({"runs": False}, r"can't run the engine: Cuda Runtime \(launch failure\)"),
        ({"layout": "Channel major FP16 format"}, "x is in Channel major FP16 format: rebuild"),
    ],
)
def test_failures_after_loading(plan, traits, message):
    workload = make(engines={"a": plan("a", (1, 8, 16), **traits)})
    with loaded(workload, "a") as bind, pytest.raises(EngineError, match=message):
        bind(8)[1].run()


def test_the_lean_runtime_says_that_it_cannot_build(tmp_path):
    for keys, label in [({}, "engine"), ({"engines": {"a": write_onnx(tmp_path, "log")}}, "a")]:
        with pytest.raises(Skip, match="can't build engines"), loaded(make(**keys), label):
            pass
