"""Params, chosen rows, the environment, C++ files, counters and notebooks."""

import json
import os

import pytest
import torch

import runner
from runner.measurement.device import counters

SMALL = ("workload=gemm", "precision=fp32", "device=cpu", "sizes=32", "iterations=quick")
KERNELS = """
import os, time
from runner import Call, Implementation

class OutOfResources(Exception):
    pass

def tiled(a, b, tile, warps):
    if tile == 9:
        raise OutOfResources("shared memory")
    if (tile, warps) == (8, 1) and os.environ.get("DIE"):
        os._exit(1)
    # The winner's lead is longer than a busy host's stalls.
    if behind := abs(tile - 3) + 2 * warps:
        time.sleep(0.015 + behind * 1e-3)
    return a @ b

class Bound(Implementation):
    def __init__(self, factor=1):
        self.factor = factor
    def bind(self, problem, case):
        return Call(lambda: torch.mm(*case.inputs) * self.factor)

import torch
THREADS = torch.get_num_threads()
def threads(a, b):
    return a @ b * (THREADS == int(os.environ["OMP_NUM_THREADS"]))
"""


def test_a_tuning_run_is_resumed_and_its_winner_is_measured_again(cli, command, tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    params = ("+workload.params.t.tile=[1,2,3,4,5,6,7,8,9]", "+workload.params.t.warps=[0,1]")
    few = ("iterations=fixed", "iterations.count=3", "iterations.warmup=0")
    done = cli(*SMALL, *few, "+workload.impls.t=k.py:tiled", *params, env={"DIE": "1"})
    assert "compiled" in done.err
    assert "Not shown: 7 ok" in done.out
    assert done.rows["status"].value_counts().to_dict() == {"ok": 16, "skipped": 2, "crashed": 1}

    results = done.run / "results.jsonl"
    results.write_text("".join(results.read_text().splitlines(keepends=True)[:16]))
    assert cli("resume", done.run).code in (0, 1)
    keys = [
        (r["params"], r["remeasured"]) for r in map(json.loads, results.read_text().splitlines())
    ]
    assert (len(keys), len(set(keys)), sum(again for _, again in keys)) == (24, 24, 5)
    best = json.loads(command("summary", done.run, "--best", "--format", "json").out)
    assert [(row["params"], row["remeasured"]) for row in best] == [
        ("", True),
        ('{"tile": 3, "warps": 0}', True),
    ]


def test_classes_baselines_chosen_rows_and_the_environment(cli, tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    impls = ("+workload.impls.c=k.py:Bound", "+workload.impls.e=k.py:threads")
    chosen = ("workload.baseline=e", "workload.only=[c]", "+workload.params.c.factor=[2]")
    done = cli(
        *SMALL, *impls, *chosen, "+env.OMP_NUM_THREADS=1,2", "-m", "counters=true", "--kernels"
    )
    rows = done.rows
    assert list(rows["impl"] + ":" + rows["status"]) == ["e:ok", "c:wrong"] * 2
    assert (set(rows["baseline"]), list(rows["env.OMP_NUM_THREADS"])) == ({"e"}, list("1122"))
    assert "no-counters" in rows["flags"][0]
    assert "aten::matmul" in done.out
    assert "Did you mean 'torch'" in cli(*SMALL, "workload.only=troch").err


CPP = """
#include "factor.h"
torch::Tensor product(torch::Tensor a, torch::Tensor b) { return a.mm(b) * FACTOR; }
"""


def test_a_cpp_file(cli, tmp_path):
    (tmp_path / "k.cpp").write_text(CPP)
    (tmp_path / "factor.h").write_text("#define FACTOR 1\n")
    (tmp_path / "bad.cpp").write_text("// PYBIND11_MODULE\nint f() { return oops; }\n")
    (tmp_path / "k.cu").touch()
    cache = {"RUNNER_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": "", "CXXFLAGS": "-O0"}
    impls = ("+workload.impls.mine=k.cpp:product", "+workload.impls.bad=bad.cpp:f")
    done = cli(*SMALL, *impls, "+workload.impls.gpu=k.cu:f", env=cache)
    assert list(done.rows["status"]) == ["ok", "ok", "error", "skipped"]
    assert done.rows["reason"][2].startswith("bad.cpp:2:") and "oops" in done.rows["reason"][2]
    assert "factor.h" in (done.run / "imports.json").read_text()

    for folder in (tmp_path / "cache/extensions").iterdir():
        (folder / "lock").touch()  # As a killed build leaves it.
    again = cli(*SMALL, *impls, "timeout=60", env=cache).rows
    assert list(again["status"]) == ["ok", "ok", "error"]
    assert again["load_s"][1] < done.rows["load_s"][1] / 5

    (tmp_path / "factor.h").write_text("#define FACTOR 2\n")
    edited = cli(*SMALL, impls[0], env=cache | {"CXX": "absent++"}).rows
    assert "no C++ compiler 'absent++'" in edited["reason"][1]


def test_a_missing_profiler_or_permission_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(counters.NoCounters, match="not on the PATH"):
        counters.profile(["true"], tmp_path, 5)
    (tmp_path / "ncu").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/said; echo ERR_NVGPUCTRPERM')
    os.chmod(tmp_path / "ncu", 0o755)
    with pytest.raises(counters.NoCounters, match="may not read"):
        counters.profile(["true"], tmp_path, 5)
    assert "--clock-control none" in (tmp_path / "said").read_text()


def test_closures_in_a_notebook(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    factor, kept = 2, []

    def remembers(x):
        kept[:] = kept or [x * factor]
        return kept[0].clone()

    def run():
        functions = {"old": lambda x: x * factor, "new": lambda x: x + x, "stale": remembers}
        inputs = lambda: (torch.randn(8, 64, dtype=torch.bfloat16),)  # noqa: E731
        return runner.bench(
            functions, inputs=inputs, reference=functions["old"], iterations="quick"
        )

    state, old, new = torch.get_rng_state(), run(), run()
    assert torch.equal(state, torch.get_rng_state())
    assert list(old["status"]) == ["ok", "ok", "wrong"]
    assert (set(old["size"]), set(old["precision"]), old["speedup"][0]) == ({"8x64"}, {"bf16"}, 1)
    assert list(runner.compare(old, new.attrs["path"])["impl"]) == ["old", "new", "stale"]
    assert not capsys.readouterr().out
    with pytest.raises(runner.BadInput, match="Did you mean 'tolerance'"):
        runner.bench({"f": abs}, inputs=tuple, tolerence=1)
