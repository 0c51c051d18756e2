"""One faulty implementation must cost one row, and nothing else."""

import pandas as pd

QUICK = ("device=cpu", "iterations=quick")

WRONG = {
    "unscaled": "The error is",
    "one_nan": "1 values are NaN",
    "flattened": "The shape is [4096]",
    "in_fp32": "The type is torch.float32",
    "returns_nothing": "Returned NoneType",
    "zeroes_a_tile": "",
    "writes_only_once": "never written",
    "leaves_empty": "",
    "changes_input": "changed its inputs",
    "changes_input_later": "changed its inputs",
    "goes_wrong_later": "The error is",
}


def test_wrong_kernels_are_named_and_never_ranked(cli, faulty):
    done = cli("device=cpu", "sizes=64", "iterations=fixed", *faulty(*WRONG, "right"))
    rows = done.rows.set_index("impl")
    assert done.code == 1
    for name, reason in WRONG.items():
        assert rows["status"][name] == "wrong", name
        assert reason in rows["reason"][name], name
    assert list(rows.index[rows["status"] == "ok"]) == ["torch", "lookup", "right"]
    assert list(rows.index[rows["speedup"].notna()]) == ["torch", "lookup", "right"]
    assert list(rows.index[rows["median_s"].notna()]) == ["torch", "lookup", "right"]


def test_failures_get_their_status_and_all_else_runs(cli, faulty):
    expected = {
        "torch": "ok",
        "lookup": "ok",
        "ours": "skipped",
        "raises": "error",
        "runs_out_of_memory": "oom",
        "segfaults": "crashed",
        "exits": "crashed",
        "right": "ok",
    }
    done = cli(*QUICK, "sizes=[32,64]", "seed=0,1", "-m", *faulty(*list(expected)[3:]))
    assert done.code == 1
    summary = pd.read_csv(done.run / "summary.csv")
    assert list(summary["impl"]) == list(expected) * 4
    assert list(summary["status"]) == list(expected.values()) * 4
    reasons = dict(zip(summary["impl"], summary["reason"], strict=True))
    assert reasons["raises"] == "ValueError: planted fault"
    assert "SIGSEGV" in reasons["segfaults"]
    log = (done.run / "1" / "run.log").read_text()
    assert "in raises" in log
    assert "in segfaults" in log


def test_a_hang_and_a_late_exception(cli, faulty):
    impls = faulty("hangs", "raises_later", "right")
    done = cli(
        "device=cpu", "sizes=32", "iterations=fixed", "iterations.count=9", "timeout=5", *impls
    )
    assert list(done.rows["status"]) == ["ok", "ok", "skipped", "timeout", "error", "ok"]
    assert "in hangs" in (done.run / "run.log").read_text()


def test_a_size_that_cannot_fit_is_oom(cli):
    done = cli(*QUICK, "workload=gemm", "precision=fp32", "sizes=[2000000,32]")
    assert list(done.rows["status"]) == ["oom", "ok"]


def test_repeats_are_fresh_processes(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\ndef f(a, b):\n    open(f'pid-{os.getpid()}', 'w').close()\n    return a @ b\n"
    )
    done = cli(*QUICK, "workload=gemm", "sizes=32", "repeats=3", "+workload.impls.mine=mine:f")
    assert list(done.rows["repeats"]) == [3, 3]
    assert len(list(tmp_path.glob("pid-*"))) == 3
