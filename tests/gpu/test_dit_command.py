"""dit_engine from the command line, with real engines."""

import re

import pytest

from runner import Skip
from workloads.common.tensorrt.library import find_library

pytest.importorskip("onnxscript")

from tests.workloads.dit_support import write_onnx


@pytest.fixture(autouse=True)
def needs_builder(needs_gpu):
    try:
        if not find_library("auto").can_build:
            pytest.skip("needs a TensorRT that builds engines")
    except Skip as missing:
        pytest.skip(str(missing))


def test_two_profile_minimums_and_a_bad_engine(cli, tmp_path):
    write_onnx(tmp_path, "scale")
    write_onnx(tmp_path, "scale_fp16")
    (tmp_path / "junk.plan").write_text("not an engine\n" * 100)
    engines = (
        "{long: {file: scale.onnx, profiles: [[256,1024,4096]]}, "
        "junk: junk.plan, all: scale_fp16.onnx}"
    )
    done = cli("workload=dit_engine", f"workload.engines={engines}", "iterations=quick")
    assert done.code == 1, done.err
    rows = dict(list(done.rows.groupby("impl")))
    assert list(rows["long"]["status"]) == ["skipped"] * 3 + ["ok"] * 5
    assert "256 to 4096" in rows["long"]["reason"].iloc[0]
    assert set(rows["junk"]["status"]) == {"error"}
    assert "Serialization" in rows["junk"]["reason"].iloc[0]
    assert list(rows["all"]["status"]) == ["unproven"] * 3 + ["ok"] * 5
    assert list(rows["all"]["difference_from"]) == ["all"] * 3 + ["long"] * 5
    assert rows["all"]["difference"].iloc[3:].between(1e-5, 1e-3).all()
    for column in ("engine_bytes", "device_memory_bytes", "load_s", "mean_s", "min_s", "max_s"):
        assert rows["all"][column].notna().all(), column

    assert re.search(r"^\S+ +long +junk +all$", done.out, re.MULTILINE)
    assert re.search(r"^128 +– +error +\S", done.out, re.MULTILINE)
    assert re.search(r"^256 +\d.* error +\d", done.out, re.MULTILINE)
    assert "Serialization" in (done.run / "run.log").read_text()
    table = cli("summary", done.run, "--pivot", "--format", "tsv").out.splitlines()
    assert len(table) == 9
    assert table[0].split("\t")[-3:] == ["long", "junk", "all"]
