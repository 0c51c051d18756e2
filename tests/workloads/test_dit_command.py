"""dit_engine from the command line, on a CPU."""

import shutil

import pytest


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_torch_rows_run_and_the_engine_says_what_is_missing(cli):
    done = cli(
        "workload=dit_engine", "device=cpu", "precision=fp32", "sizes=[32,48]", "iterations=quick"
    )
    assert done.code == 0, done.err
    rows = done.rows
    assert list(zip(rows["impl"], rows["status"], strict=True)) == 2 * [
        ("eager", "ok"),
        ("compile", "ok"),
        ("engine", "skipped"),
    ]
    assert rows[rows["impl"] != "engine"]["error"].between(1e-9, 1e-5).all()
    assert "needs a CUDA GPU" in done.out


def test_each_bad_file_gets_its_own_rows(cli, tmp_path):
    (tmp_path / "empty.plan").touch()
    (tmp_path / "some.plan").write_text("an engine")
    done = cli(
        "workload=dit_engine",
        "workload.engines={gone: gone.plan, empty: empty.plan, some: some.plan}",
        "workload.inputs.t.fill=ones",
        "workload.inputs.x.fill=0.25",
        "workload.inputs.seconds_total.fill=L*0.5",
        "device=cpu",
        "sizes=32",
    )
    assert done.code == 1, done.err
    rows = done.rows.set_index("impl")
    assert list(rows["status"]) == ["error", "error", "skipped"]
    assert f"{tmp_path / 'gone.plan'} does not exist" in rows["reason"]["gone"]
    assert "empty.plan is empty" in rows["reason"]["empty"]
    assert set(rows["precision"]) == {"engine"}
