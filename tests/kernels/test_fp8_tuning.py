"""Which kernel a shape gets, on a pretended card and with a pretended clock."""

import random
import shutil
from types import SimpleNamespace

import pytest
import torch

from runner.kernels.fp8 import tuning
from runner.kernels.fp8.hopper.cost import _estimated_ns
from runner.kernels.fp8.hopper.kernel import Kernel
from runner.kernels.fp8.recipe import Recipe, Scaling

GPU, SHAPE = torch.device("cuda", 0), (500, 512, 512)
PLAIN = Recipe()


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    card = SimpleNamespace(name="A", major=9, minor=0, multi_processor_count=132, loaded=set())
    card.L2_cache_size = 50 * 2**20
    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(Kernel, "build", lambda self: b"")
    monkeypatch.setattr(Kernel, "load", lambda self, device: card.loaded.add(self.variant))
    tuning.forget()
    yield card
    tuning.forget()


def races(shape=SHAPE, recipe=PLAIN, timing="cold"):
    """Tunes with a clock by which the third candidate wins. Returns whether it was asked."""
    asked = []
    winner = tuning.tune(shape, GPU, recipe, lambda k: asked.append(k) or k[2], timing=timing)
    assert winner.variant == tuning.ranked(shape, GPU, recipe)[2].variant
    return bool(asked)


def test_a_choice_is_remembered_per_card_shape_recipe_and_timing(card):
    others = [{"shape": (64, 512, 512)}, {"shape": (500, 512, 1024)}, {"timing": "sustained"}]
    others += [{"recipe": Recipe(fast=True)}, {"recipe": Recipe(Scaling.ROW)}, {}]
    assert all(races(**other) for other in others)
    assert not any(races(**other) for other in others)
    card.name = "B"
    assert races()


@pytest.mark.parametrize("name", [file.name for file in tuning.SOURCES])
def test_an_edited_kernel_is_tuned_again(name, tmp_path, monkeypatch):
    copies = [shutil.copyfile(file, tmp_path / file.name) for file in tuning.SOURCES]
    assert races()
    monkeypatch.setattr(tuning, "SOURCES", copies)
    assert not races()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"\n")
    assert races()


def test_kernels_that_share_loads_take_part_in_a_race_under_load():
    entrants = []
    tuning.tune(SHAPE, GPU, PLAIN, lambda k: entrants.extend(k) or k[0], timing="sustained")
    assert ["multicast" in kernel.label for kernel in entrants][-2:] == [True, True]


@pytest.mark.parametrize(
    ("n", "timing", "streams"),
    [
        (6144, "cold", True),
        (6144, "warm", False),
        (6144, "sustained", False),
        (28672, "warm", True),
    ],
)
def test_a_weight_stays_in_the_cache_if_it_fits_and_is_used_again(n, timing, streams):
    shape, raced = (16, n, 4096), []
    winner = tuning.tune(shape, GPU, PLAIN, lambda k: raced.extend(k) or k[-1], timing=timing)
    assert {kernel.plan.streams_w for kernel in raced} == {streams}
    assert tuning.tune(shape, GPU, PLAIN, None, timing=timing) == winner


@pytest.mark.parametrize("m", [1, 12, 20, 40])
def test_no_likely_kernel_loads_rows_beyond_a_small_m(m):
    assert all(kernel.plan.x_box <= m for kernel in tuning.ranked((m, 6144, 4096), GPU, PLAIN))


def test_no_cuda_source_is_left_out_of_the_key():
    assert set(tuning.hopper.SOURCE.parent.glob("*.cu*")) < set(tuning.SOURCES)


def test_a_choice_by_another_timing_method_is_not_reused(monkeypatch):
    races()
    monkeypatch.setattr(tuning, "METHOD", "another")
    assert races()


def test_the_function_takes_what_was_tuned_for_a_cold_cache_also_with_a_bias():
    third = tuning.ranked(SHAPE, GPU, PLAIN)[2].label
    assert races(timing="warm")
    assert tuning.chosen(SHAPE, 0, PLAIN).label != third
    assert races()
    assert tuning.chosen(SHAPE, 0, PLAIN).label == third
    assert tuning.chosen(SHAPE, 0, Recipe(bias=True)).label == third


@pytest.mark.parametrize("weight", [(8, 16), (8, 2**16), (4096, 14336)], ids=str)
def test_the_first_call_loads_the_kernels_of_every_m(card, weight):
    races((500, *weight))
    tuning.chosen((1, *weight), 0, PLAIN)
    at_first = set(card.loaded)
    assert len(at_first) <= 60
    for m in [*range(1, 600, 7), 500, 5000, 10**7]:
        kernel = tuning.chosen((m, *weight), 0, PLAIN)
        assert kernel.variant in at_first and kernel.plan.m == m


@pytest.mark.parametrize("recipe", [PLAIN, Recipe(fast=True), Recipe(Scaling.BLOCK)], ids=str)
@pytest.mark.parametrize("weight", [(6144, 4096), (28672, 4096), (4096, 14336)], ids=str)
def test_any_m_finds_a_loaded_kernel_that_is_nearly_the_likely_fastest(weight, recipe):
    draw, losses = random.Random(0), []
    for _ in range(40):
        shape = (round(2 ** draw.uniform(6, 13)), *weight)
        found, best = tuning.chosen(shape, 0, recipe), tuning.ranked(shape, GPU, recipe)[0]
        losses.append(_estimated_ns(found.plan) / _estimated_ns(best.plan))
    assert max(losses) < 1.06 and sum(losses) / len(losses) < 1.005


def test_a_card_without_fp8_is_refused(card):
    card.major, card.minor = 8, 6
    with pytest.raises(ValueError, match="sm_89 or newer; cuda:0 is sm_86"):
        tuning.chosen(SHAPE, 0, PLAIN)
