"""A run from someone else touches nothing outside itself, and costs little to refuse."""

import json
import os

import pytest

from runner.store import snapshot
from runner.store.records import PlannedCase

UNFINISHED = {"cases": [PlannedCase("fp8", "512", "", ["base", "other"])]}


@pytest.mark.parametrize("name", ["results.jsonl", "run.log", "artifacts", "source"])
def test_resume_writes_through_no_link(saved_job, command, tmp_path, name):
    job, target = saved_job("run", {}, **UNFINISHED), tmp_path / "precious"
    target.write_text("mine")
    if name == "artifacts":
        (job / name).rmdir()
    (job / name).unlink(missing_ok=True)
    (job / name).symlink_to(target)
    done = command("resume", job)
    assert (done.code, "is a link" in done.err, target.read_text()) == (2, True, "mine")


@pytest.mark.parametrize("name", ["results.jsonl", "plan.json", "config.yaml", "environment.json"])
@pytest.mark.parametrize("make", [lambda path: path.symlink_to("/dev/zero"), os.mkfifo])
def test_an_endless_file_is_not_read(saved_job, command, tmp_path, name, make):
    job = saved_job("run", {})
    (job / name).unlink()
    make(job / name)
    said = command("history", job).err + command("--from", job, "--cfg", "job").err
    assert "not a plain file" in said or name == "environment.json"
    assert command("summary", job).code == (name == "results.jsonl")


@pytest.mark.parametrize(
    "change",
    [
        {"repeats": 10**9},
        {"repeats": 10_000, "cases": [vars(PlannedCase("", "", "", ["a"] * 999))]},
        {"columns": [[["a"]]]},
    ],
)
def test_a_plan_past_its_limits_is_refused_at_once(saved_job, command, change):
    plan = saved_job("run", {}, **UNFINISHED) / "plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | change))
    assert "plan.json is damaged" in command("summary", plan.parent).err
    assert command("resume", plan.parent).code == 2


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "tsv", "json"])
def test_no_control_character_reaches_the_terminal(saved_job, command, form):
    hostile = "a\x1b[2J\x9b\u202e\ud800"
    job = saved_job("run", {"impl": hostile, "metrics": {hostile: hostile}}, label=hostile)
    for words in (["summary", job], ["history", job], ["compare", job, job]):
        done = command(*words, "--format", form)
        assert done.out and not set(hostile[1] + hostile[5:]) & set(done.out + done.err)


def test_a_snapshot_is_restored_only_below_its_own_folder(saved_job, tmp_path):
    job, file = saved_job("run", {}), tmp_path / "k.py"
    file.write_text("pass")
    entry = snapshot.SourceFile("k.py", snapshot.digest(b"pass"), 4)
    snapshot.save(job, snapshot.Imports({str(file): entry}), [str(file)])
    record = (job / "imports.json").read_text()
    (job / "imports.json").write_text(record.replace(str(file), "/../../../k.py"))
    with pytest.raises(ValueError, match="is damaged"):
        snapshot.restore(job)


def test_a_file_past_the_snapshots_limit_is_named(saved_job, tmp_path):
    job, file, content = saved_job("run", {}), tmp_path / "k.py", b"#" * 2**21
    file.write_bytes(content)
    imports = snapshot.Imports(
        {str(file): snapshot.SourceFile("k.py", snapshot.digest(content), 2**21)}
    )
    assert snapshot.save(job, imports, [str(file)]) == [str(file)]
    with pytest.raises(ValueError, match="too large to save"):
        snapshot.restore(job)
