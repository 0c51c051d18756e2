import errno
import json
import shutil

import pytest

import runner
from runner.store.read import read_job
from runner.store.records import Row
from runner.store.write import appending_rows, new_run_directory, run_name

ROW = Row("w", "fp8", "cpu", "8", "late", "skipped")


def test_every_cut_of_the_results_keeps_the_whole_lines(saved_job):
    job = saved_job("run", {"impl": "a"}, {"impl": "b"})
    whole = (job / "results.jsonl").read_bytes()
    for length in range(0, len(whole), 37):
        (job / "results.jsonl").write_bytes(whole[:length])
        with appending_rows(job) as append:
            append([ROW])
        rows = read_job(job, pytest.fail).rows
        assert [row.impl for row in rows] == [*"ab"[: whole[:length].count(b"\n")], "late"]


def test_a_full_disk_leaves_no_half_row(saved_job, monkeypatch):
    job = saved_job("run", {})

    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", no_space)
    with appending_rows(job) as append, pytest.raises(OSError, match="No space"):
        append([ROW])
    assert len(read_job(job, pytest.fail).rows) == 1


def test_one_process_at_a_time_appends(saved_job):
    job = saved_job("run")
    with appending_rows(job), pytest.raises(runner.BadInput, match="another process"):
        appending_rows(job).__enter__()


def test_names_made_in_one_second_differ():
    assert len({run_name("a/../b") for _ in range(50)}) == 50
    assert "/" not in run_name("a/../b")


def test_a_failed_start_leaves_no_directory(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_run_directory(tmp_path / "run") as draft:
        (draft / "config.yaml").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_summary_names_damage_and_shows_the_rest(saved_job, command, tmp_path):
    saved_job("good", {"impl": "kept"})
    with (saved_job("torn", {"impl": "before_tear"}) / "results.jsonl").open("ab") as file:
        file.write(b'{"format": 1, "workl\xff')
    newer = saved_job("newer", {"impl": "future"}) / "results.jsonl"
    newer.write_text(newer.read_text().replace('"format": 2', '"format": 3'))
    (saved_job("no_plan", {"impl": "planless"}) / "plan.json").write_text("[")
    (saved_job("no_results") / "results.jsonl").unlink()
    saved_job("odd", {"samples_s": ["fast"]}, {"flags": 3}, {"kernels": {"k": "x"}})
    saved_job("sweep/0", {"impl": "swept"})
    (tmp_path / "sweep/sweep.json").write_text('{"format": 1, "jobs": 2}')

    outcome = command("summary", tmp_path, "--format", "json")

    assert outcome.code == 0
    impls = {row["impl"] for row in json.loads(outcome.out)}
    assert impls == {"kept", "before_tear", "planless", "swept"}
    for named in (
        "torn/results.jsonl:2 is torn",
        "newer format 3",
        "no_plan/plan.json is damaged",
        "no_results/results.jsonl",
        *(f"odd/results.jsonl:{line} is torn or damaged" for line in (1, 2, 3)),
        "sweep/1 is missing",
    ):
        assert named in outcome.err


def test_a_directory_can_be_renamed_and_copied(saved_job, tmp_path):
    shutil.copytree(saved_job("run", {}), tmp_path / "deep/er/copy é")
    assert list(runner.load(tmp_path, tmp_path / "run")["run"]) == ["copy é", "run"]


def test_a_repeated_line_is_no_repeat(saved_job):
    with pytest.warns(UserWarning, match="repeats an earlier row"):
        assert list(runner.load(saved_job("job", {}, {}))["repeats"]) == [1]
