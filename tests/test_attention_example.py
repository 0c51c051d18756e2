import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "attention"


def test_a_workload_in_the_users_own_folder(cli, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "my own")
    (tmp_path / "mine.py").write_text("def f(q, k, v):\n    return v.clone()\n")
    sweep = ("workload.heads=1,2", "-m", "device=cpu", "+workload.impls.mine=mine.py:f")
    done = cli("--from", "my own/attention.yaml", "--trust", *sweep, "iterations=quick")
    rows = done.rows
    assert list(rows["impl"]) == ["math", "flash", "efficient", "cudnn", "mine"] * 4
    assert list(rows["status"]) == ["ok", "ok", "skipped", "skipped", "wrong"] * 4
    assert list(rows["workload.heads"].unique()) == [1, 2]
    assert "swept: workload.heads" in done.out

    again = cli("reproduce", done.run / "1")
    assert "No differences" in again.out
    assert list(again.rows["error"].dropna()) == list(rows["error"][10:].dropna())


def test_a_workload_as_an_option_of_the_group(cli, tmp_path):
    (tmp_path / "conf" / "workload").mkdir(parents=True)
    shutil.copy(EXAMPLE / "attention.py", tmp_path)
    settings = (EXAMPLE / "attention.yaml").read_text()
    (tmp_path / "conf/workload/attention.yaml").write_text(f"# @package _global_\n{settings}")
    rows = cli("-cd", "conf", "workload=attention", "device=cpu", "iterations=quick").rows
    assert list(rows[rows["status"] == "ok"]["size"]) == ["64", "64", "128", "128"]
