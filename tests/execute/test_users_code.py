"""The code that runs is the code that the config names, and the code that is recorded."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runner.store.snapshot import Imports, SourceFile

SMALL = ("workload=gemm", "precision=fp32", "device=cpu", "sizes=32", "iterations=quick")
RIGHT = "def work(a, b):\n    return a @ b\n"
RAISING = "def work(a, b):\n    raise ValueError('the other copy')\n"


@pytest.fixture
def write(tmp_path):
    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write_files


def test_a_configs_own_folder_wins_over_the_current_one(cli, write, tmp_path):
    project = {
        "flat.py": "from helper import work",
        "package/__init__.py": "",
        "package/api.py": "from .core import work",
        "bare/api.py": "from bare.core import work",
        "workloads/__init__.py": "",
        "bench.yaml": "workload.impls: {a: 'flat.py:work', b: 'package.api:work', "
        "c: 'bare.api:work'}\nworkload: gemm",
    }
    for folder, text in {"base": RIGHT, "here": RAISING}.items():
        cores = dict.fromkeys(["helper.py", "package/core.py", "bare/core.py"], text)
        write({f"{folder}/{name}": text for name, text in (project | cores).items()})
    done = cli("--from", "../base/bench.yaml", "--trust", *SMALL, cwd=tmp_path / "here")
    assert list(done.rows["status"]) == ["ok"] * 4, list(done.rows["reason"])
    files = json.loads((done.run / "environment.json").read_text())["source"]["files"]
    assert {"helper.py", "package/core.py", "bare/core.py"} <= set(files)


def test_rivals_never_share_a_helper_by_name(cli, write):
    write({"old/k.py": "from helper import work", "old/helper.py": RIGHT})
    write({"new/k.py": "from helper import renamed as work"})
    write({"new/helper.py": RAISING.replace("work", "renamed")})
    both = cli(*SMALL, "+workload.impls.old=old/k.py:work", "+workload.impls.new=new/k.py:work")
    assert (both.code, "their own helper.py" in both.err) == (2, True)
    apart = cli(*SMALL, "+workload.impls.mine=old/k.py:work,new/k.py:work", "-m")
    assert list(apart.rows["status"]) == ["ok", "ok", "ok", "error"]


def test_files_of_one_name_each_count():
    def hashes(*folders):
        return Imports({f"/{name}/k.py": SourceFile("k.py", name, 1) for name in folders}).hashes

    assert hashes("a", "b") != hashes("c", "b")


def test_an_edit_during_a_sweep_is_flagged(cli, write):
    write({"k.py": "def work(a, b):\n    open(__file__, 'a').write('#')\n    return a @ b\n"})
    rows = cli(*SMALL, "+workload.impls.mine=k.py:work", "seed=0,1", "-m").rows
    assert list(rows["flags"].str.contains("source-changed: k.py")) == [False, False, True, True]


def test_resume_follows_code_that_moved(cli, write, tmp_path):
    write({"old/k.py": RIGHT})
    run = cli(*SMALL, "+workload.impls.mine=old/k.py:work").run
    (run / "results.jsonl").write_text("")
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert cli("resume", run, "workload.impls.mine=new/k.py:other").code == 2
    assert cli("resume", run, "workload.impls.mine=new/k.py:work").code == 0
    assert len((run / "results.jsonl").read_text().splitlines()) == 2


def test_a_users_folder_may_hold_any_names(write, tmp_path):
    hiding = dict.fromkeys(["runner.py", "torch.py", "yaml.py"], "raise SystemExit('hidden')")
    own = {"workloads/__init__.py": "MINE = True", "workloads/gemm.py": RIGHT}
    write(own | {"k.py": "from workloads import MINE\nfrom workloads.gemm import work"} | hiding)
    script = Path(sys.executable).with_name("runner")
    command = [script, *SMALL, "+workload.impls.mine=k.py:work", "--format", "json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in json.loads(done.stdout)] == ["ok", "ok"]
