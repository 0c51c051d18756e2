"""Machines unlike ours. The cards here are recorded descriptions, and none of it ran on them."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pynvml
import pytest
import torch

from runner import BadInput, Skip, files
from runner.execute.worker import toolchain
from runner.measurement.device import identity as device
from runner.measurement.device import memory, usable
from runner.measurement.timing.timers import TimerUnavailable, timer_class
from runner.measurement.timing.timers._base import finest_step_s

GPU = torch.device("cuda", 0)
FAULTS = """
import os, signal, subprocess
def surrogate(a, b):
    raise ValueError("caf\\udce9 µ")
def signalled(a, b):
    os.kill(os.getpid(), signal.SIGRTMIN + 3)
def daemon(a, b):
    open("pid", "w").write(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
    raise ValueError
"""


def test_odd_faults_with_closed_output_and_an_ascii_locale(cli, tmp_path):
    (tmp_path / "k.py").write_text(FAULTS)
    impls = " ".join(
        f"+workload.impls.{name}=k.py:{name}" for name in ("surrogate", "signalled", "daemon")
    )
    run = f"{sys.executable} -m runner workload=gemm device=cpu sizes=8 iterations=quick {impls}"
    done = subprocess.run(f"{run} >&- <&-", shell=True, cwd=tmp_path, stderr=subprocess.PIPE)
    assert (done.returncode, b"Traceback" in done.stderr) == (1, False)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out = cli("summary", "outputs", "--format", "csv", env=ascii_only).out
    assert "ValueError: caf  µ" in out
    assert "died of signal" in out
    assert "peak_memory_bytes" not in out
    assert cli("report", "outputs").code == 0


def test_without_a_home_the_cache_is_a_private_folder(monkeypatch, tmp_path):
    for name in ("HOME", "RUNNER_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = files.cache_dir("kernels").parent
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)


@pytest.mark.parametrize(
    ("build", "driver", "fix"),
    [
        ("13.0", 12080, "cu128"),
        ("13.0", 12020, "cu126"),
        (None, 13010, "cu130"),
        ("13.0", 11040, "driver 525"),
    ],
)
def test_a_gpu_that_torch_cannot_use_stops_the_run(monkeypatch, build, driver, fix):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    for name, value in {
        "Init": None,
        "DeviceGetCount": 1,
        "SystemGetCudaDriverVersion": driver,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda value=value: value)
    with pytest.raises(BadInput, match=f"There is a GPU, but .*{fix}.*device=cpu"):
        device.resolve_device("auto")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.resolve_device("auto").type == "cpu"


def test_a_card_that_torch_has_no_kernels_for():
    built = ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"]
    assert not any(usable.lacks_kernels(card, built) for card in [(8, 9), (9, 0), (12, 1), (13, 0)])
    assert "sm_70. Run: pip install" in usable.lacks_kernels((7, 0), built)


def test_a_missing_compiler_is_named(monkeypatch):
    build = pytest.importorskip("triton.runtime.build")
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(RuntimeError) as failure:
        build.compile_module_from_src("// never built", "never_built")
    assert "apt install build-essential" in toolchain.explains(failure.value)
    assert not toolchain.explains(ValueError("a kernel's own"))
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr("sysconfig.get_path", lambda name: os.devnull)
    assert "-dev" in toolchain.what_is_missing()


def test_rocm_is_not_taken_for_cuda(monkeypatch):
    from workloads.diffusion import evidence
    from workloads.fp8_gemm.rivals import require_fp8_tensor_cores

    monkeypatch.setattr(torch.version, "hip", "7.1")
    subject = SimpleNamespace(device=GPU, typical=SimpleNamespace(wall_s=1.0))
    with pytest.raises(TimerUnavailable, match="needs an NVIDIA GPU"):
        timer_class("kernel")(subject, None)
    assert timer_class("wall")(subject, None).name == "wall"
    with pytest.raises(Skip, match="ROCm"):
        require_fp8_tensor_cores(GPU)
    assert evidence.for_this_card({evidence.FP8_GEMM: 6}, GPU) == {}


@pytest.mark.parametrize(("capability", "count"), [((9, 0), 2), ((10, 0), 1)])
def test_a_librarys_kernel_names_are_expected_only_where_they_are_known(
    monkeypatch, capability, count
):
    from workloads.diffusion import evidence

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert len(evidence.for_this_card({evidence.FP8_GEMM: 6, evidence.COMPILED: 1}, GPU)) == count


def test_memory_that_is_shared_with_the_host_is_limited(monkeypatch):
    gb10, shares = SimpleNamespace(is_integrated=True, total_memory=128 * 2**30), []
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gb10)
    monkeypatch.setattr(
        torch.cuda, "set_per_process_memory_fraction", lambda s, _: shares.append(s)
    )
    monkeypatch.setattr(memory, "_free_on_host", lambda: 64 * 2**30)
    memory.limit(GPU)
    assert shares == [0.45]


@pytest.mark.parametrize("tick_ns", [32, 512, 1024])
def test_a_clocks_tick_is_found_from_its_readings(tick_ns):
    readings = [(2500 + 37 * index) // tick_ns * tick_ns * 1e-9 for index in range(47)]
    assert finest_step_s(readings) == pytest.approx(tick_ns * 1e-9)
