"""Format 1 as its last release wrote it, with params, snapshots and keys that have since gone."""

from pathlib import Path

import pandas as pd
import pytest

import runner

FOLDER = Path(__file__).parent.parent / "fixtures" / "format-1-later"
RUNS = sorted(path for path in FOLDER.iterdir() if path.is_dir())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_rows_keep_their_status_and_figures(run):
    saved = pd.read_csv(run / "summary.csv", dtype={"size": str}).dropna(axis=1, how="all")
    loaded = runner.load(run).replace("", None)
    # A workload's metric once took the place of the runner's column of that name.
    loaded["mode"] = loaded.get("workload_mode", loaded["mode"]).fillna(loaded["mode"])
    for column in saved.columns.drop(["run", "process_paces"], errors="ignore"):
        expected = list(saved[column].dropna())
        if saved[column].dtype == float:
            expected = pytest.approx(expected, rel=1e-9)
        assert list(loaded[column].dropna()) == expected, column


def test_keys_that_have_gone_are_migrated(jobs):
    (packing,), (painting,) = (jobs("--from", FOLDER / n) for n in ("threads", "diffusion.yaml"))
    assert packing.config.workload["params"] == {"ours": {"threads": [64, 128]}}
    assert "rows" not in painting.config.workload and painting.config.workload["only"]


def test_a_saved_run_is_reproduced_from_its_snapshot(cli):
    done = cli("reproduce", FOLDER / "tuned", "--snapshot", "--trust", "repeats=1")
    assert list(done.rows["params"]) == list(runner.load(FOLDER / "tuned")["params"]), done.err
    assert set(done.rows["status"]) == {"ok"}
