"""FP8 on a CPU, and the inputs that tell fast accumulation from precise."""

import os

import pytest
import torch

from workloads.common.fp8 import accumulation_probes
from workloads.fp8_gemm import rivals

FORBIDS = """
import torch
def refuse(*args, **kwargs):
    raise SystemExit("This takes seconds on some CPUs.")
torch._scaled_mm = torch.nn.functional.scaled_mm = refuse
"""


def test_no_workload_takes_torchs_fp8_matmul_on_a_cpu(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FORBIDS)
    env = {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    sweep = ("workload=fp8_gemm,gemm,peak", "precision=fp8", "sizes=32", "iterations=quick", "-m")
    rows = cli(*sweep, "device=cpu", env=env).rows
    assert list(rows["status"]) == ["ok", "ok", "skipped", "ok", "ok"]
    assert rows["speedup"][1] > 0 and rows["emulated"][rows["status"] == "ok"].all()


def accumulate(x, w, promoted_every):
    """As a tensor core sums 32 products at a time, keeping 14 bits of the largest term."""
    total = running = 0.0
    for step, products in enumerate((x.float() * w.float()).split(32), start=1):
        terms = torch.cat([products, torch.tensor([running])])
        unit = 2 ** (terms.abs().max().clamp(min=1e-9).log2().floor() - 13)
        running = float(((terms / unit).trunc() * unit).sum())
        if step * 32 % promoted_every == 0:
            total, running = total + running, 0.0
    return total + running


@pytest.mark.parametrize("k", [130, 144, 256, 400, 512, 1040, 4096, 53248])
def test_the_probe_separates_the_two_at_every_size(k):
    (probe,) = accumulation_probes(k).values()
    (x,), (w,) = probe(*torch.empty(2, 1, k, dtype=torch.float8_e4m3fn))
    exact = float(x.double() @ w.double())
    assert accumulate(x, w, 128) == float(x.float() @ w.float()) == exact > 0
    assert accumulate(x, w, 2**30) == 0


@pytest.mark.parametrize(
    ("card", "cuda", "library"),
    [((9, 0), "12.9", "cublas"), ((9, 0), "12.8", "cutlass"), ((10, 0), "13.0", "cutlass")],
)
def test_the_rival_is_named_for_the_library_that_runs(monkeypatch, card, cuda, library):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert rivals.library_of(rivals.Scaling.ROW, torch.device("cuda")) == library
    assert rivals.library_of(rivals.Scaling.TENSOR, torch.device("cuda")) == "cublas"


def test_gemm_has_the_layout_of_a_linear_layer(cli):
    linear = ("workload.layout=linear", "+workload.impls.mine=torch.nn.functional:linear")
    sweep = ("precision=fp32", "mode=forward,backward", "sizes=8x16x24", "iterations=quick", "-m")
    rows = cli("workload=gemm", "device=cpu", *linear, *sweep).rows
    assert (list(rows["status"]), set(rows["case"])) == (["ok"] * 4, {"linear"})
