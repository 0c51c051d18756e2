"""What a CPU's samples record about the host, and the heap that they run in."""

import platform
import subprocess
import sys
import time

import pytest

import runner
from runner.measurement.timing.timers.wall import Usage


@pytest.mark.parametrize(
    ("later", "own_s"),
    [
        (Usage(1.25, 3, 0), 0.25),
        (Usage(1.25, 4, 0), 0.5),
        (Usage(2, 3, 0), 0.5),
        (Usage(1, 3, 0), 0.5),
    ],
    ids=["lost its core", "chose to wait", "never over the clock", "too coarse a count"],
)
def test_a_calls_own_time(later, own_s):
    assert later.own_s(Usage(1, 3, 0), wall_s=0.5) == own_s


def test_a_call_that_sleeps_is_charged_for_it():
    measured = runner.measure(time.sleep, 0.002, device="cpu", cache="warm", iterations="fixed")
    assert measured.metrics["own_s"] >= 0.002


FAULTS = """
import statistics, torch, runner
from runner.measurement.timing.timers.wall import Usage
faults, kept = [], []
def call():
    before = Usage.now()
    kept.append([torch.ones(2**15) for _ in range(5)][-1])
    faults.append(Usage.now().page_faults - before.page_faults)
runner.measure(call, device="cpu", iterations="fixed")
print(statistics.median(faults[:10]), statistics.median(faults[-100:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators differ")
def test_timed_calls_find_their_pages_mapped():
    output = subprocess.check_output([sys.executable, "-c", FAULTS], text=True)
    warming_up, timed = map(float, output.split())
    assert (warming_up > 0, timed) == (True, 0)
