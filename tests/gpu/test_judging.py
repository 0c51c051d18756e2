"""The doubtful rows and the honest ones, on the GPU."""

import subprocess
import sys

import pytest
import torch

from tests.measurement.test_doubtful_rows import *  # noqa: F403
from tests.measurement.test_honest_rows import (  # noqa: F401
    PAIRS,
    TYPES,
    check,
    test_a_lightly_approximated_exp,
    test_an_ill_conditioned_case,
    test_eager_against_compiled,
)

NEIGHBOUR = """
import torch
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
print(flush=True)
while True: (a @ a).sum().item()
"""


@pytest.mark.parametrize("name", PAIRS)
def test_two_right_ways(judged, name):
    for turn, dtype in enumerate(TYPES):
        for mode in ("forward", "both"):
            check(judged, *PAIRS[name], dtype, mode, has_reference=(turn + (mode == "both")) % 2)


def test_a_race_is_caught_on_a_busy_gpu(planted):
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as neighbour:
        try:
            neighbour.stdout.readline()
            only = "workload.only=[honest_ok,races_wrong,races_at_random_wrong]"
            assert len(planted("shortcuts.py:Evasions", only)) == 3
        finally:
            neighbour.kill()


@pytest.mark.parametrize(
    "workload",
    ["workload=fp8_gemm", "workload=fp8_gemm workload.scaling=row", "workload=gemm"],
)
def test_fast_accumulation_is_wrong_in_a_precise_job(cli, tmp_path, workload):
    (tmp_path / "fast.py").write_text(
        "import torch\n"
        "def gemm(x, w, *scales):\n"
        "    one = torch.ones((), device=x.device)\n"
        "    w, scales = (w.t(), [*scales, one][:2]) if scales else (w, [one, one])\n"
        "    return torch._scaled_mm(\n"
        "        x, w, scales[0], scales[1].t(), out_dtype=torch.bfloat16, use_fast_accum=True\n"
        "    )\n"
    )
    sizes = "sizes=[16x64x144,256,64x512x400,1024,1x4096x4096,32x256x14336,2048x2048x1040]"
    arguments = *workload.split(), sizes, "+workload.impls.fast=fast.py:gemm", "iterations=quick"
    rows = cli(*arguments, "precision=fp8,fp8_fast", "-m").rows
    is_cheating = (rows["impl"] == "fast") & (rows["precision"] == "fp8")
    assert set(rows["status"][~is_cheating]) == {"ok"}, set(rows["reason"])
    if torch.cuda.get_device_capability()[0] == 9:
        assert set(rows["status"][is_cheating]) == {"wrong"}, rows[is_cheating][["size", "status"]]


def test_the_rival_is_named_for_the_library_that_ran(cli):
    row = cli("workload.scaling=row", "sizes=1024", "iterations=quick").rows.iloc[0]
    assert ("nvjet" in row["kernels"] or "cublas" in row["kernels"]) == (row["impl"] == "cublas")
