import pytest

import runner

pytest.importorskip("triton")


@pytest.mark.parametrize(("include_scale", "kernels"), [(False, 1), (True, 3)])
def test_every_launch_width_is_an_exact_row(tmp_path, include_scale, kernels):
    rows = runner.run(
        [
            *("workload=nvfp4_pack", "device=cuda", "sizes=1000x2064", "iterations=quick"),
            "+workload.params.ours.threads=[64,128,256,512]",
            "workload.distribution=outliers",
            f"workload.include_scale={include_scale}",
            f"out={tmp_path}",
        ]
    )
    assert set(rows["status"]) <= {"ok", "skipped"}, rows["reason"].tolist()
    ours = rows[rows["backend"] == "triton"]
    assert set(ours["impl"]) == {"ours"}
    assert sorted(ours["threads"]) == [64, 128, 256, 512]
    assert (ours[["code_diffs", "scale_diffs"]] == 0).all(axis=None)
    assert (ours["launches"] == kernels).all()
    assert (ours["copy_pct"] > 0).all()
