"""NVML is played by a stand-in here. tests/gpu/test_timers.py reads the real one."""

import time
from types import SimpleNamespace

import pynvml
import pytest

from runner.measurement.device import nvml
from runner.measurement.device.ceilings import operations_per_clock
from runner.measurement.device.telemetry import Reading, Telemetry


def not_supported(*arguments):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def card(monkeypatch):
    """A card that answers N/A to everything but what a test gives it."""

    def make(**answers):
        for name in dir(pynvml):
            if name.startswith("nvmlDeviceGet"):
                answer = answers.get(name.removeprefix("nvmlDeviceGet"))
                reply = not_supported if answer is None else lambda *_, answer=answer: answer
                monkeypatch.setattr(pynvml, name, reply)
        telemetry = Telemetry(nvml.Sensors("handle"), energy=True)
        with telemetry.watch():
            time.sleep(0.03)
        return telemetry

    return make


def test_fields_that_are_not_available_stay_blank(card):
    telemetry = card(Temperature=50)
    assert telemetry.metrics() == {"temperature_c": 50}
    assert (telemetry.flags(), telemetry.mean_power_w()) == ([], None)


def test_averaged_power_is_never_passed_off_as_instantaneous(card):
    assert "power_w" not in card(PowerUsage=100_000).metrics()
    instant = SimpleNamespace(nvmlReturn=0, value=SimpleNamespace(uiVal=700_000))
    assert card(PowerUsage=100_000, FieldValues=[instant]).metrics()["power_w"] == 700


def test_throttling_and_other_processes_are_flagged(card):
    telemetry = card(CurrentClocksEventReasons=4, ClockInfo=1250, ComputeRunningProcesses=[1, 2])
    assert telemetry.flags() == [
        "throttled: power cap in 100% of readings, clock down to 1250 MHz",
        "shared-gpu: 2 processes are using this GPU",
    ]
    assert card(CurrentClocksEventReasons=1, ComputeRunningProcesses=[1]).flags() == []


def test_the_card_is_found_by_uuid_never_by_index(card, monkeypatch):
    card(HandleByIndex="the wrong card")
    assert nvml.sensors_of.__wrapped__("abc") is None
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"MIG-abc": "slice"}.get)
    assert nvml.sensors_of.__wrapped__("abc").handle == "slice"


def test_energy_is_read_between_the_counters_ticks():
    telemetry = Telemetry(None)
    telemetry.windows = [[Reading(n / 50, 0, 0, 0, 0, 70.0 * (n // 5)) for n in range(3, 29)]]
    assert telemetry.mean_power_w() == pytest.approx(700)


@pytest.mark.parametrize(
    ("capability", "card_name", "precision", "rate"),
    [
        ((9, 0), "NVIDIA H100 80GB HBM3", "fp8_fast", 8192),
        ((9, 0), "NVIDIA H200", "bf16", 4096),
        ((9, 0), "NVIDIA H200", "int8+fp8", 8192),
        ((8, 0), "NVIDIA A100", "int8+fp8", 4096),
        ((8, 9), "NVIDIA GeForce RTX 4090", "fp16", 512),
        ((8, 9), "NVIDIA GeForce RTX 4090", "fp16_acc16", 1024),
        ((12, 0), "NVIDIA GeForce RTX 5090", "fp8", 2048),
        ((12, 0), "NVIDIA GeForce RTX 5090", "bf16", 512),
        ((12, 0), "NVIDIA RTX PRO 6000 Blackwell Server Edition", "bf16", 1024),
        ((12, 1), "NVIDIA GB10", "fp8", None),
        ((8, 0), "NVIDIA A100", "fp8", None),
        ((9, 0), "NVIDIA H20", "bf16", None),
        ((13, 0), "A card of the future", "bf16", None),
    ],
)
def test_full_rates_are_known_or_blank(capability, card_name, precision, rate):
    assert operations_per_clock(capability, card_name, precision) == rate
