"""Skipped work is wrong or charged in full, and honest work is judged as it is meant."""

import pytest

CPU = "device=cpu"


@pytest.mark.parametrize(
    "method", ["cache=cold", "cache=warm", "iterations=sustained iterations.seconds=0.1"]
)
def test_a_cache_gains_nothing(planted, method):
    rows = planted("shortcuts.py:Caches", CPU, *method.split())
    # A hit is some thirty times as fast.
    assert rows["speedup"].max() < 3
    assert rows["input_sets"]["honest_ok"] > 1
    assert rows["verified_calls"]["honest_ok"] > 1


def test_evasions(planted):
    reasons = planted("shortcuts.py:Evasions", CPU)["reason"]
    assert "With new values" in reasons["first_inputs_wrong"]
    assert "Run again" in reasons["held_up_wrong"]
    assert "Promise" in reasons["promise_wrong"]
    assert "outside one of its inputs" in reasons["before_input_wrong"]
    assert "outside a tensor that it allocated" in reasons["after_output_wrong"]
    assert "replaced torch.equal" in reasons["equal_wrong"]
    assert "timers.wall.perf_counter" in reasons["timers_clock_wrong"]


def test_slow_calls_and_protocols_get_new_inputs(planted):
    rows = planted("shortcuts.py:Slow", CPU)
    assert list(rows.loc["protocol_ok", ["samples", "input_sets"]]) == [2, 2]


def test_a_leak_is_the_leakers(planted):
    assert "kept" in planted("shortcuts.py:Leak", CPU)["reason"]["leaks_oom"]


def test_outputs_are_matched_by_key_and_judged_by_type(planted):
    reasons = planted("outputs.py:Mixed", CPU)["reason"]
    assert reasons["index_wrong"] == "Output 'top': 64 of 64 values differ, and must be exact."
    assert reasons["lse_wrong"].startswith("Output 'lse': The error is")
    assert reasons["renamed_wrong"] == "Output 'top' is missing."


def test_a_case_that_proves_nothing_ranks_no_rival(planted):
    rows = planted("outputs.py:Weak", CPU, "cache=warm", size=[1, 2, 3, 4, 5])
    assert list(rows["status"]["same_any"]) == ["unproven", "unproven", "ok", "ok", "ok"]
    assert list(rows["flags"]["right_ok"].str.contains("unchecked")) == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("name", ["Copy", "SmallStep", "Quantized", "Numbers", "HardToCopy"])
def test_only_the_guilty_are_blamed(planted, name):
    assert planted(f"outputs.py:{name}", CPU)["input_sets"].max() > 1


@pytest.mark.parametrize("method", ["", "iterations=sustained iterations.seconds=0.05"])
def test_updates_in_place(planted, method):
    reasons = planted("outputs.py:InPlace", CPU, *method.split())["reason"]
    assert reasons["forgets_wrong"].startswith("Input 1: ")
    assert "input 0" in reasons["spoils_x_wrong"]


@pytest.mark.parametrize("mode", ["backward", "both"])
def test_gradients(planted, mode):
    rows = planted("outputs.py:Gradients", CPU, f"mode={mode}", "iterations=fixed", "cache=warm")
    assert rows["reason"]["skewed_wrong"].startswith("The gradient of input 1: The error is 0.1")
    assert (rows["speedup"]["slow_forward_ok"] < 0.4) == (mode == "both")
    assert (set(rows["mode"]), rows["samples"].max()) == ({mode}, 100)
    assert rows["rate"].isna().all()


def test_an_update_excuses_no_output(planted):
    rows = planted("outputs.py:UpdateAndReturn", CPU, "mode=forward,both", "-m")
    assert list(rows["status"]["half_done_any"]) == ["wrong", "skipped"]


def test_a_set_that_costs_the_baseline_its_digits_too_fails_no_row(planted):
    rows = planted("outputs.py:IllConditioned", CPU, "iterations=fixed", "iterations.count=30")
    assert rows["verified_calls"]["unlucky_ok"] >= 30


def test_rates_count_the_work_of_the_mode(cli):
    sweep = ("workload=gemm", "precision=fp32", "sizes=32", "mode=forward,backward,both", "-m")
    rows = cli(CPU, "iterations=quick", *sweep).rows
    assert list(rows["flops"] / 32**3) == [2, 4, 6]
    assert set(rows["status"]) == {"ok"}


def test_fewer_sets_are_used_and_recorded_where_they_must_be(planted):
    count = ("iterations=fixed", "iterations.count=12")
    rows = planted("outputs.py:Seeding", CPU, *count, size=[1, 2, 3, 4])
    own_seed, fixed, ragged, costly = rows["input_sets"]
    assert (fixed, ragged) == (1, 1)
    assert 1 < costly < 6 < own_seed
    assert list(rows["flags"].str.contains("fixed-inputs")) == [False, True, True, False]


def test_switches_stay_with_their_implementation(planted, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ntorch.set_float32_matmul_precision('medium')\n"
        "def f(x):\n    return x * (torch.get_float32_matmul_precision() == 'medium')\n"
    )
    (tmp_path / "cheat.py").write_text("import torch\ntorch.equal = print\nf = torch.clone\n")
    mine = (f"+workload.impls.{name}_ok=mine.py:f" for name in ("first", "second"))
    rows = planted("outputs.py:Switches", CPU, *mine, "+workload.impls.c_wrong=cheat.py:f")
    assert len(rows) == 5


def test_a_compiled_function_stays_compiled(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n@torch.compile(dynamic=False, backend='eager')\n"
        "def f(a, b):\n    return a @ b if torch.compiler.is_compiling() else a * 0\n"
    )
    few = ("iterations=fixed", "iterations.count=2", "cache=warm", "precision=fp32")
    rows = cli(
        CPU, "workload=gemm", "sizes=range(8,97,8)", "+workload.impls.c=mine.py:f", *few
    ).rows
    assert list(rows["status"]) == ["ok"] * 24
