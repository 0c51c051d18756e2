"""A model's own view."""

from tests.report.browsing import Table, plots, unfold


def row(impl, ms, **metrics):
    usual = {"runtime": impl, "computes_in": "bf16", "weights": "trained", "model": "org/lm@abc"}
    usual |= {"tokens_per_call": 1, "peak_memory_bytes": 2**31, "kl": 0.0}
    own = {"impl": impl, "baseline": "eager", "case": "decode", "size": "1x8", "error": 0.0}
    return own | {"samples_s": [ms / 1e3] * 20, "metrics": usual | metrics}


def test_a_model_has_a_ladder_its_quality_its_parts_and_its_swaps(report, saved_job):
    changed = {"runtime": "graph", "unchanged_row": "graph"}
    rows = [
        row("eager", 40, perplexity=30.0) | {"parts": {"Linear": (7, 0.01), "Norm": (3, 0.005)}},
        row("ours", 5, **changed, computes_in="fp8", kl=0.02, perplexity=31.5),
        row("broken", 1) | {"status": "wrong", "metrics": {}},
        row("graph", 10) | {"kernels": {"gemm": 7}, "kernel_times_s": {"gemm": 0.01}},
        row("swap", 8, **changed, saved_alone_s=0.005),
    ]
    body = report(saved_job("job", *rows))
    assert (
        "org/lm decode 1x8: From 25.0 tokens/s with eager to 200 tokens/s with ours "
        "(fp8; perplexity 30 → 31.5)." in body.locator(".cards").text_content()
    )
    ladder = Table(body, "Ladder")
    assert ladder.column("impl") == ["eager", "graph", "swap", "ours", "broken"]
    assert ladder.column("speed")[1::3] == ["100 tokens/s", "wrong"]
    ours = ladder.lines[3]
    assert (ours["memory"], ours["KL"], ours["runs as"]) == ("2.00 GiB", "2.0e-02", "graph, fp8")
    assert Table(body, "Time by part").column("time by part") == [
        "the host 25.0 ms, Linear 10.0 ms, Norm 5.00 ms",
        "matmul 10.0 ms",
    ]
    assert Table(unfold(body, "Every part"), "Parts").lines[1]["gain if free"] == "1.33×"
    (swap,) = Table(body, "Swaps").lines
    assert (swap["predicted gain"], swap["measured gain"]) == ("2.00×", "▲ 1.25×")
    assert "costs more in the model" in swap["why they differ"]
    (plot,) = plots(body.locator("#models"))
    assert (plot["data"][-1]["x"], plot["data"][-1]["y"]) == ([0.02], [200])


def test_other_workloads_have_no_such_view(report, saved_job):
    assert not report(saved_job("job", {})).locator("#models").count()
