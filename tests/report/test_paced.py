"""Verdicts on a simulated CPU, whose neighbours slow each kind of work by another amount."""

import json

import numpy as np
import pandas as pd
import pytest

import runner
from runner.measurement.pace import pace_of

#: How much a busy neighbour slows the three rulers.
RULERS = np.array([1.3, 1.3, 1.6])


@pytest.fixture
def run(saved_job):
    chance = np.random.default_rng(0)

    def process(factor, busy_share, slowed_by):
        busy = np.repeat(chance.random(12) < busy_share, 8)[:, None]
        usual = np.array([1e-3 * factor * chance.lognormal(0, 0.01), 5e-5, 2e-5, 1e-5])
        readings = usual * np.array([slowed_by, *RULERS]) ** busy
        readings *= chance.lognormal(0, 0.02, readings.shape)
        return {"samples_s": readings[:, 0].tolist(), "pace": pace_of(readings.tolist())}

    def write(name, factors, busy_share, slowed_by=1.3, **others):
        common = {"device": "cpu", "timer": "wall", **others}
        rows = [
            process(factor, busy_share, slowed_by) | common | {"repeat": repeat, "impl": impl}
            for impl in ("base", "other")
            for repeat, factor in enumerate(factors)
        ]
        return saved_job(name, *rows)

    return write


@pytest.mark.parametrize("slowed_by", [1, 1.3, 1.6], ids=["latency", "arithmetic", "Python"])
@pytest.mark.parametrize("busy", [(0.2, 0.8), (0.8, 0.2)])
@pytest.mark.parametrize("factor", [1, 1.3, 1 / 1.3])
def test_a_change_to_every_row_is_told_from_the_hosts(run, slowed_by, busy, factor):
    old = run("old", [1, 1, 2, 1, 1], busy[0], slowed_by)
    pairs = runner.compare(old, run("new", [factor] * 5, busy[1], slowed_by))
    assert list(pairs["ratio"]) == pytest.approx([factor] * 2, rel=0.03)
    expected = {"same", "unclear"} if factor == 1 else {"slower" if factor > 1 else "faster"}
    # Where the call ignores the rulers, a change that they made too stays in doubt.
    in_doubt = slowed_by == 1 and (factor > 1) == (busy[1] > busy[0])
    assert set(pairs["verdict"]) <= expected | ({"unclear"} if in_doubt else set())


@pytest.mark.parametrize("slowed_by", [1.3, 1.6])
def test_a_host_that_changed_only_between_the_runs_raises_no_alarm(run, slowed_by):
    pairs = runner.compare(run("old", [1] * 5, 0, slowed_by), run("new", [1] * 5, 1, slowed_by))
    assert all("busier" in why for why in pairs["why"])


def test_a_quieter_host_does_not_pass_a_slow_down_as_the_same(run):
    pairs = runner.compare(run("old", [1] * 5, 1), run("new", [1.3] * 5, 0), threshold=10)
    assert set(pairs["verdict"]) == {"unclear"}


@pytest.mark.parametrize("other", ["nothing", "CPU", "rulers", "release", "damage"])
def test_only_like_rulers_are_used(run, command, other):
    old, new = run("old", [1] * 3, 0.2), run("new", [1] * 3, 0.8)
    rows = [json.loads(line) for line in (new / "results.jsonl").read_text().splitlines()]
    for row in rows:
        row["device_name"] += "Another" * (other == "CPU")
        row["pace"]["rulers"] += "1" * (other == "rulers")
        row["pace"]["means"] += [0] * (other == "damage")
        if other == "release":
            del row["pace"]
    (new / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    done = command("compare", old, new)
    assert ("one speed" in done.out, "damaged" in done.err) == (
        other == "nothing",
        other == "damage",
    )


def test_paces_survive_a_trip_through_csv(run, tmp_path):
    old, new = run("old", [1] * 5, 0.8), run("new", [1.2] * 5, 0.2)
    runner.load(new).to_csv(tmp_path / "new.csv")
    assert set(runner.compare(old, pd.read_csv(tmp_path / "new.csv"))["verdict"]) == {"slower"}
