import sys
import time

import pytest

import runner.measurement.case  # noqa: F401  It loads every module that times a call.
from runner.measurement.isolation.tampering import Seal

CLOCKS = sorted(
    (title, name)
    for title, module in list(sys.modules.items())
    if title.startswith("runner.measurement")
    for name, value in vars(module).items()
    if name != "sleep" and callable(value) and value is getattr(time, name, None)
)


def test_the_search_finds_the_clocks_that_samples_come_from():
    assert ("runner.measurement.timing.timers.wall", "perf_counter") in CLOCKS
    assert ("runner.measurement.timing.timers.wall", "thread_time") in CLOCKS


@pytest.mark.parametrize(("title", "name"), CLOCKS)
def test_a_clock_replaced_in_one_of_the_runners_modules_is_named_and_put_back(
    monkeypatch, title, name
):
    seal = Seal()
    monkeypatch.setattr(sys.modules[title], name, lambda: 0.0)
    assert f"replaced {title}.{name}," in seal.restore()
    assert getattr(sys.modules[title], name) is getattr(time, name)
    assert seal.restore() == ""
