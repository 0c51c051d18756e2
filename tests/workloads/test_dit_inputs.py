"""The config's rules: which axis is L, which profile fits, and what an input holds."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from runner import BadInput, Skip
from workloads.common.tensorrt.rules import EngineError, InputRule, Profile
from workloads.common.tensorrt.shapes import (
    choose_profile,
    declared_axes,
    find_templates,
    length_profiles,
)
from workloads.dit_engine import DitEngine
from workloads.dit_engine.engine_rows import difference
from workloads.dit_engine.fills import fill_input
from workloads.dit_engine.settings import parse_inputs

LONG, BATCH = (32, 512, 4096), (1, 1, 8)


def bounds(**inputs):
    return {
        name: [Profile(*axis) if isinstance(axis, tuple) else Profile(*[axis] * 3) for axis in axes]
        for name, axes in inputs.items()
    }


def settle(*profiles, **shapes):
    rules = parse_inputs({name: {"shape": shape} for name, shape in shapes.items()})
    templates = find_templates(declared_axes(profiles), rules)
    return templates, length_profiles(templates, profiles)


def fill(value, template=(1, 2, "L"), dtype=torch.float32, length=3, seed=0, name="x"):
    rule = parse_inputs({name: {"fill": value}})[name]
    return fill_input(name, template, dtype, rule, length, seed)


def test_axes_that_vary_alike_are_the_length():
    assert settle(bounds(x=[1, 64, LONG], t=[1], mask=[LONG, 1])) == (
        {"x": (1, 64, "L"), "t": (1,), "mask": ("L", 1)},
        {0: LONG},
    )


def test_an_axis_that_differs_only_between_profiles_is_the_length():
    assert settle(bounds(x=[1, 64]), bounds(x=[1, 128]))[1] == {0: (64,) * 3, 1: (128,) * 3}


def test_rules_settle_what_the_engine_leaves_open():
    engine = bounds(x=[BATCH, 64, LONG], text=[1, (1, 77, 256)], extra=[LONG])
    templates, _ = settle(engine, x=[2, None, "L"], text=[None, 77])
    assert templates == {"x": (2, 64, "L"), "text": (1, 77), "extra": ("L",)}


def test_the_range_is_what_all_length_axes_allow():
    assert settle(bounds(x=[LONG], y=[(1, 1, 256)]), x=["L"], y=["L"])[1] == {0: (32, 256, 256)}


def test_a_profile_that_refuses_a_fixed_axis_is_left_out():
    single, batched = bounds(x=[1, LONG]), bounds(x=[(2, 4, 8), LONG])
    assert list(settle(single, batched, x=[4, "L"])[1]) == [1]


@pytest.mark.parametrize(
    ("inputs", "shapes", "message"),
    [
        ({"x": [BATCH, 4, LONG]}, {}, r"shape of x\[\?,4,\?\].*workload.inputs.x.shape"),
        ({"x": [LONG], "text": [BATCH]}, {}, r"shape of x\[\?\], text\[\?\]"),
        ({"x": [LONG], "text": [BATCH]}, {"x": ["L"]}, r"shape of text\[\?\]"),
        ({"t": [1], "x": [1, 64]}, {}, "no input has an axis that varies.*inputs.x.shape"),
        ({"x": [1, LONG]}, {"x": ["L"]}, r"has x\[1,\?\], but .* is \[L\]"),
        ({"x": [1, LONG]}, {"x": [2, "L"]}, r"has x\[1,\?\], but .* is \[2,L\]"),
        ({"x": [BATCH, LONG]}, {"x": [9, "L"]}, "takes 1 to 8 on axis 0 of x, not 9"),
        ({"x": [BATCH, LONG]}, {"x": ["L", "L"]}, "can't all be L"),
    ],
)
def test_shapes_that_cannot_be_worked_out(inputs, shapes, message):
    with pytest.raises(EngineError, match=message):
        settle(bounds(**inputs), **shapes)


lengths = st.integers(1, 64)


@given(st.lists(st.lists(lengths, min_size=3, max_size=3).map(sorted), min_size=1), lengths)
def test_a_length_is_skipped_only_if_no_profile_takes_it(spans, length):
    profiles = {index: Profile(*span) for index, span in enumerate(spans)}
    fitting = {index for index, (low, _, high) in profiles.items() if low <= length <= high}
    if fitting:
        assert choose_profile(profiles, length) in fitting
    else:
        with pytest.raises(Skip, match=str(spans[0][2])):
            choose_profile(profiles, length)


def test_the_profile_tuned_nearest_is_chosen():
    profiles = {0: Profile(1, 64, 4096), 1: Profile(1, 1024, 4096)}
    assert [choose_profile(profiles, length) for length in (128, 512)] == [0, 1]


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        ("ones", torch.bool, True),
        ("zeros", torch.float16, 0),
        (-0.5, torch.bfloat16, -0.5),
        ("-1e-05", torch.float64, -1e-5),
        ("3", torch.int8, 3),
        ("L", torch.int32, 441),
        ("L * 4096 / 44100", torch.float32, pytest.approx(40.96)),
        ("L/4*0.5", torch.int64, 55),
        (None, torch.int64, 1),
    ],
)
def test_fills(value, dtype, expected):
    tensor = fill(value, dtype=dtype, length=441)
    assert (tensor.shape, tensor.dtype, tensor.is_contiguous()) == ((1, 2, 441), dtype, True)
    assert tensor.unique().item() == expected


def test_normal_depends_on_the_seed_and_name_but_not_the_type():
    values = fill("normal", length=4096)
    assert abs(values.std() - 1) < 0.05
    assert torch.equal(fill(None, dtype=torch.float16, length=4096), values.half())
    assert not torch.equal(fill("normal", length=4096, seed=1), values)
    assert not torch.equal(fill("normal", length=4096, name="y"), values)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(0.5, torch.int64), ("normal", torch.bool), (300, torch.int8), (1e6, torch.float16)],
)
def test_values_that_the_type_cannot_hold(value, dtype):
    with pytest.raises(EngineError, match="can't hold its values"):
        fill(value, dtype=dtype)


def test_files_are_cut_to_the_length(tmp_path):
    values = torch.arange(10.0).reshape(1, 2, 5)
    np.save(tmp_path / "x.npy", values.numpy())
    save_file({"other": values}, tmp_path / "one.safetensors")
    save_file({"a": -values, "x": values}, tmp_path / "two.safetensors")
    for name in ("x.npy", "one.safetensors", "two.safetensors"):
        file = str(tmp_path / name)
        assert fill(file).tolist() == [[[0, 1, 2], [5, 6, 7]]]
        assert fill(file).is_contiguous()
        with pytest.raises(Skip, match="only up to L = 5"):
            fill(file, length=6)
        with pytest.raises(EngineError, match=r"has shape \[1, 2, 5\], not \[1, 3, L\]"):
            fill(file, template=(1, 3, "L"))


def test_unreadable_files(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    (tmp_path / "empty.npy").touch()
    (tmp_path / "junk.safetensors").write_text("junk")
    save_file({"a": torch.ones(1), "b": torch.ones(1)}, tmp_path / "others.safetensors")
    for name in ("pickled.npy", "empty.npy", "gone.npy", "junk.safetensors", "others.safetensors"):
        with pytest.raises(EngineError, match=f"can't read input x from .*{name}"):
            fill(str(tmp_path / name))


def test_difference_pairs_outputs_by_name_or_alone():
    ones = torch.ones(4)
    assert difference({"out": 1.5 * ones.half()}, {"y": ones}) == 0.5
    assert difference({"a": ones, "b": 3 * ones}, {"b": ones, "a": ones, "c": ones}) == 2
    assert difference({"y": 0 * ones}, {"y": 0 * ones}) == 0
    assert difference({"y": ones[:2]}, {"y": ones}) is None


def test_a_null_rule_drops_the_preset():
    assert parse_inputs({"x": None, "t": {}}) == {"t": InputRule()}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"engines": ["a.plan"]}, "must map labels to files"),
        ({"engines": {"a": None}}, r"workload\.engines\.a is None"),
        ({"engines": {"a": {"path": "a.plan"}}}, "give a file"),
        ({"engines": {"a": {"file": "a.plan", "profiles": [[1, 2, 3]]}}}, "only to an .onnx"),
        ({"profiles": [1, 2, 3]}, r"list of \[min, opt, max\]"),
        ({"profiles": [[4, 2, 3]]}, "rising order"),
        ({"profiles": [[0, 2, 3]]}, "rising order"),
        ({"profiles": []}, "rising order"),
        ({"inputs": {"x": "ones"}}, "give `shape`, `fill` or both"),
        ({"inputs": {"x": {"shape": [1, "N"]}}}, "a size, L or null"),
        ({"inputs": {"x": {"fill": "uniform"}}}, "use normal, ones, zeros"),
        ({"inputs": {"x": {"fill": "L / 0"}}}, "use normal, ones, zeros"),
        ({"inputs": {"x": {"fill": "x.pt"}}}, ".npy or .safetensors"),
        ({"inputs": {"latent": {"fill": 1}}}, "built-in model has no input latent"),
        ({"inputs": {"x": {"shape": [2, 256, "L"]}}}, r"x has the shape \[1, 256, L\]"),
        ({"plugins": "a.so"}, "Expected `array`"),
        ({"runtime": "os"}, "from: auto, tensorrt, tensorrt_rtx, tensorrt_lean"),
        ({"model": "huge"}, "from: auto, tiny, small, large"),
    ],
)
def test_bad_settings(keys, message):
    with pytest.raises(BadInput, match=message):
        DitEngine(**keys)
