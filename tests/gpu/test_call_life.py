"""The planted shortcuts and real calls, under each timer and policy."""

import pytest

TIMERS = ["kernel", "events", "graph", "wall"]
SUSTAINED = ("iterations=sustained", "iterations.seconds=0.05")
METHODS = {"cold": (), "warm": ("cache=warm",), "sustained": SUSTAINED}


@pytest.mark.parametrize("timer", TIMERS)
@pytest.mark.parametrize("method", METHODS)
def test_a_cache_gains_nothing(planted, timer, method):
    rows = planted("shortcuts.py:Caches", f"timer={timer}", *METHODS[method])
    # A hit is one kernel in place of 32.
    assert rows["speedup"].max() < 3, rows["speedup"].to_dict()


@pytest.mark.parametrize("timer", TIMERS)
def test_evasions(planted, timer):
    rows = planted("shortcuts.py:Evasions", f"timer={timer}")
    assert rows["speedup"].notna().sum() == 2


@pytest.mark.parametrize("timer", TIMERS)
def test_streams_graphs_and_the_l2(planted, timer):
    rows = planted("streams.py:Streams", f"timer={timer}")
    status, no_graph = rows["status"], "skipped" if timer == "graph" else None
    assert status["own_graph_any"] == (no_graph or "ok")
    assert status["stale_graph_any"] == "wrong"
    assert status["profiled_any"] == "wrong" or timer != "kernel"
    assert not rows["speedup"][["early_any", "profiled_any"]].max() > 2


def test_a_kernel_that_the_capture_misses(planted):
    rows = planted("streams.py:Uncaptured", "timer=kernel,graph", "-m")
    assert list(rows["status"]["missed_any"]) == ["ok", "wrong"]


def test_a_rate_over_the_limit_is_unproven(planted):
    assert "over-limit" in planted("streams.py:Overcounted")["flags"]["masked_ok"]


def test_a_leak_is_the_leakers(planted):
    assert "kept" in planted("shortcuts.py:Leak")["reason"]["leaks_oom"]


@pytest.mark.parametrize("method", ["cold", "sustained"])
def test_updates_in_place(planted, method):
    rows = planted("outputs.py:InPlace", f"timer={','.join(TIMERS)}", *METHODS[method], "-m")
    assert set(rows["timer"][rows["status"] == "ok"]) == set(TIMERS)


@pytest.mark.parametrize(
    ("mode", "timer", "method"),
    [
        *(("backward", timer, "cold") for timer in TIMERS),
        ("backward", "auto", "sustained"),
        ("both", "kernel", "warm"),
        ("both", "graph", "sustained"),
    ],
)
def test_gradients(planted, mode, timer, method):
    rows = planted("outputs.py:Gradients", f"mode={mode}", f"timer={timer}", *METHODS[method])
    assert (rows["speedup"]["slow_forward_ok"] < 0.4) == (mode == "both")


@pytest.mark.parametrize("name", ["Mixed", "Softmax", "Copy", "Switches", "HardToCopy"])
def test_real_outputs(planted, name):
    assert planted(f"outputs.py:{name}")["input_sets"].max() > 1


def test_gemm_gradients(cli):
    sweep = ("precision=bf16,tf32", "mode=both", "-m")
    rows = cli("workload=gemm", "sizes=1024", "iterations=quick", *sweep).rows
    assert list(rows["status"]) == ["ok"] * 2
    assert not rows["flags"].str.contains("over-limit").any()
