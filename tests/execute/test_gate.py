"""A gate measures what it says."""

import os
import shutil
import subprocess

CONFIG = """
workload: gemm
precision: fp32
sizes: 8
iterations: quick
device: cpu
workload.impls.mine: ours.ops:product
"""


def test_each_checkout_runs_its_own_code(cli, command, tmp_path):
    base, change = tmp_path / "base", tmp_path / "change"
    (base / "src/ours").mkdir(parents=True)
    (base / "src/ours/__init__.py").touch()
    (base / "src/ours/ops.py").write_text("def product(a, b):\n    return a @ b\n")
    (base / "bench.yaml").write_text(CONFIG)
    subprocess.run(["git", "init", "-q"], cwd=base, check=True)
    shutil.copytree(base, change)
    (change / "src/ours/ops.py").write_text("def product(a, b):\n    return a @ b * 2\n")
    # As an editable install does.
    env = {"PYTHONPATH": f"{change / 'src'}:{os.environ['PYTHONPATH']}"}
    old, new = (
        cli("--from", config, "--trust", cwd=change, env=env)
        for config in ("../base/bench.yaml", "bench.yaml")
    )
    assert [list(side.rows["status"]) for side in (old, new)] == [["ok", "ok"], ["ok", "wrong"]]
    assert "identical code" not in command("compare", old.run, new.run).out
    again = cli("reproduce", old.run, cwd=change, env=env)
    assert "Both sides ran identical code" in again.out
