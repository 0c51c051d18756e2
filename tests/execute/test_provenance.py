"""A run knows its code, and can run it again."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from runner.execute.provenance.imported import ImportWatch
from runner.store.snapshot import read_imports

SMALL = ("workload=gemm", "precision=fp32", "device=cpu", "sizes=32", "iterations=quick")
KERNEL = """
import sys
sys.path.insert(0, {library!r})
SOURCE = "tile.cu"
def work(a, b):
    from mylib import ops  # Late, and from outside this folder.
    return ops.product(a, b)
"""


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(folder, message):
    git(folder, "add", ".")
    git(folder, "commit", "-qm", message)
    return git(folder, "rev-parse", "HEAD")


def test_a_run_is_reproduced_from_todays_code_or_its_own(cli, command, tmp_path):
    library, project = tmp_path / "library", tmp_path / "project"
    (library / "mylib").mkdir(parents=True)
    (project / "csrc").mkdir(parents=True)
    (library / "mylib/__init__.py").touch()
    (library / "mylib/ops.py").write_text("import tqdm\ndef product(a, b):\n    return a @ b\n")
    (project / "k.py").write_text(KERNEL.format(library=str(library)))
    (project / "csrc/tile.cu").write_text("// A kernel")
    (project / "secret.txt").write_text("s3cr")
    git(library, "init", "-q")
    head = commit(library, "First")

    first = cli(*SMALL, "+workload.impls.mine=project/k.py:work", "label=1234e56")
    imports = read_imports(first.run)
    names = {"k.py", "tile.cu", "mylib/__init__.py", "mylib/ops.py"}
    assert {file.name for file in imports.files.values()} == names
    assert len(list((first.run / "source").iterdir())) == len(names)
    assert (imports.commits, {"torch", "tqdm"} <= set(imports.packages)) == (
        {str(library): head},
        True,
    )
    assert set(first.rows["label"]) == {"1234e56"}

    (library / "mylib/ops.py").write_text("def product(a, b):\n    return a @ b + 1\n")
    today = cli("reproduce", first.run)
    assert list(today.rows["status"]) == ["ok", "wrong"]
    assert "source: mylib/ops.py was" in today.out
    assert "+dirty" in today.out

    mailed = shutil.move(first.run, tmp_path / "mailed")
    shutil.rmtree(project)
    theirs = {"RUNNER_CACHE": str(tmp_path / "their cache")}
    assert "--trust" in cli("reproduce", mailed, "--snapshot", env=theirs).err
    saved = cli("reproduce", mailed, "--snapshot", "--trust", env=theirs)
    assert list(saved.rows["status"]) == ["ok", "ok"], saved.err
    assert "No differences" in saved.out

    (ops,) = (mailed / "source").glob("*ops.py")
    ops.write_text("print('edited')")
    assert "mylib/ops.py is damaged" in command("reproduce", mailed, "--snapshot").err
    record = json.loads((mailed / "imports.json").read_text())
    record["packages"]["torch"] = "0.1"
    (mailed / "imports.json").write_text(json.dumps(record))
    assert "--trust" in command("reproduce", mailed, "--snapshot").err
    from runner.report.differences import differences

    assert any(
        str(line).startswith("software: torch was 0.1") for line in differences(mailed, saved.run)
    )


def test_a_row_keeps_its_method_in_repeats_and_in_reproduce(cli, tmp_path):
    """The call is short in the first process alone."""
    (tmp_path / "k.py").write_text(
        "import os, time\nfrom runner import Case, Workload\n"
        "class W(Workload):\n"
        "    def implementations(self):\n"
        "        return {'f': lambda: self.wait and time.sleep(1e-4)}\n"
        "    def case(self, problem):\n"
        "        self.wait = os.path.exists('seen')\n"
        "        open('seen', 'w').close()\n"
        "        return Case()\n"
    )
    (tmp_path / "k.yaml").write_text("workload._target_: k.py:W\nsizes: 1\ndevice: cpu")
    first = cli("--from", "k.yaml", "--trust", "iterations=quick", "repeats=2")
    again = cli("reproduce", first.run, "repeats=1")
    lines = [
        line
        for run in (first.run, again.run)
        for line in (run / "results.jsonl").read_text().splitlines()
    ]
    assert [json.loads(line)["cache"] for line in lines] == ["cold"] * 3


def test_the_bisect_recipe_finds_the_slow_commit(cli, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/how-to/compare-runs.md").read_text("utf-8")
    script = re.search(r"```bash\n(.*?)```", manual, re.DOTALL)[1]
    (repository := tmp_path / "repository").mkdir()
    git(repository, "init", "-q")
    (repository / "bench.yaml").write_text(
        "workload: {name: gemm, impls: {mine: 'k.py:f'}, only: mine}\nsizes: 8\ndevice: cpu\n"
        "iterations: {policy: fixed, count: 9, warmup: 0}\n"
    )
    commits = []
    for number, seconds in enumerate([0.002, 0.002, 0.02, 0.02]):
        body = f"def f(a, b):\n    time.sleep({seconds})\n    return a @ b\n"
        (repository / "k.py").write_text(f"import time  # {'.' * number}\n{body}")
        commits.append(commit(repository, str(number)))
        if not number:
            assert cli("--from", "bench.yaml", "--trust", "out=../good", cwd=repository).code == 0
    (tmp_path / "judge.sh").write_text(script.replace("python", sys.executable))
    git(repository, "bisect", "start", commits[-1], commits[0])
    assert f"{commits[2]} is the first bad commit" in git(
        repository, "bisect", "run", "sh", "../judge.sh"
    )


def test_what_triton_builds_is_not_the_users_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    watch = ImportWatch()
    for name in ("__triton_launcher.so", "mine.py"):
        (tmp_path / name).write_text("")
        watch.add_module(name.partition(".")[0], str(tmp_path / name))
    assert [file.name for file in watch.found.files.values()] == ["mine.py"]
