"""What the Python API takes from a notebook."""

import pandas as pd
import pytest
import torch

import runner
from runner.runs.jobs import write_summary


@pytest.mark.parametrize("seeds", [[None], [1, 2]])
def test_compare_takes_a_summary_read_from_csv(saved_job, tmp_path, seeds):
    for seed in seeds:
        rows = ({"samples_s": [1e-5 * (seed or 1)] * 20}, {"impl": "bad", "status": "wrong"})
        saved_job(f"run/{seed}", *rows, swept={"seed": seed} if seed else {})
    write_summary(run := tmp_path / "run")
    read, loaded = pd.read_csv(run / "summary.csv"), runner.load(run)
    pd.testing.assert_frame_equal(runner.compare(read, loaded), runner.compare(run, run))
    assert read["case"].isna().all()
    with pytest.raises(runner.BadInput, match="lacks the columns swept, median_s"):
        runner.compare(loaded.drop(columns=["swept", "median_s"]), loaded)
    with pytest.raises(runner.BadInput, match="lacks the columns min_s"):
        runner.compare(loaded, loaded.drop(columns="min_s"))


def test_none_leaves_a_key_of_bench_at_its_default(tmp_path):
    keys = {"label": None, "seed": None, "mutates": None, "iterations": "quick", "out": tmp_path}
    frame = runner.bench({"f": torch.neg}, inputs=lambda: (torch.randn(8),), **keys)
    assert (frame["label"][0], frame["status"][0]) == ("", "ok")


def test_bench_takes_sizes_and_params_and_shows_its_table(tmp_path, capfd):
    frame = runner.bench(
        {"whole": torch.sin, "<parts>": lambda x, n: torch.cat([*map(torch.sin, x.chunk(n))])},
        inputs=lambda rows, columns: (torch.randn(rows, columns),),
        bytes=lambda rows, columns: 8 * rows * columns,
        sizes=[[8, 16], [16, 16]],
        params={"<parts>": {"n": [1, 2]}},
        iterations="quick",
        cache="warm",
        out=tmp_path,
    )
    assert list(frame["size"]) == ["8x16"] * 3 + ["16x16"] * 3
    assert (set(frame["status"]), set(frame["bytes"])) == ({"ok"}, {1024, 2048})
    shown = frame._repr_html_()
    assert "&lt;parts&gt;" in shown and "GB/s" in shown and "sampling" not in shown
    assert type(frame[frame["impl"] == "whole"]) is pd.DataFrame
    assert "profiler" not in capfd.readouterr().err
