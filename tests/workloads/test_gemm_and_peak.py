import json

import pytest


def test_peak_has_every_precision_and_a_copy(cli):
    done = cli(
        "workload=peak",
        "device=cpu",
        "sizes=64",
        "iterations.seconds=0.05",
        "workload.copy_bytes=1000003",
        "--format",
        "json",
    )
    rows = {row["precision"]: row for row in json.loads(done.out)}
    assert done.code == 0
    skipped = {name for name, row in rows.items() if row["status"] != "ok"}
    assert (len(rows), skipped) == (10, {"tf32", "fp16_acc16"})
    assert [rows[name]["unit"] for name in ("fp32", "int8", "bytes")] == ["TFLOPS", "TOPS", "GB/s"]
    assert rows["fp64"]["rate"] == pytest.approx(2 * 64**3 / rows["fp64"]["median_s"] / 1e12)
    assert rows["bytes"]["bytes"] == 2 * 1000003
    assert (rows["fp8"]["emulated"], rows["fp32"]["emulated"]) == (True, False)
    assert rows["fp32"]["regime"] == "sustained"
    assert rows["fp32"].get("peak_pct") is None


def test_a_precision_narrows_peak_and_a_preset_caps_it(cli):
    rows = cli(
        "workload=peak",
        "device=cpu",
        "precision=fp32",
        "iterations=quick",
        "sizes.params.fp32_at_most=48",
    ).rows
    assert list(zip(rows["precision"], rows["size"], strict=True)) == [("fp32", "48x48x48")]


def test_memory_copy_counts_both_directions(cli):
    (row,) = cli("workload=memory_copy", "sizes=4099", "iterations=quick").rows.itertuples()
    assert (row.status, row.unit) == ("ok", "GB/s")
    assert row.rate == pytest.approx(2 * 4099 / row.median_s / 1e9)


def test_expectations_and_traces_on_a_cpu(cli):
    done = cli(
        "workload=gemm",
        "device=cpu",
        "sizes=32",
        "iterations=quick",
        "trace=true",
        "+workload.impls.mine=torch:mm",
        "+workload.expect.torch={aten..mm:1}",
        "+workload.expect.mine={aten..mm:2}",
    )
    assert list(done.rows["status"]) == ["ok", "wrong"]
    assert "launched 1 times, not 2" in done.rows["reason"][1]
    assert len(list(done.run.glob("artifacts/*trace.json.gz"))) == 2
