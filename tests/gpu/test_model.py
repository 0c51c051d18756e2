"""Models on the GPU: all that the CPU's tests check, and the runtimes that need a card."""

from pathlib import Path

import pytest
import transformers

from tests.model.test_parts import *  # noqa: F403
from tests.model.test_rows import *  # noqa: F403
from tests.model.test_rows import (
    FAULTS,
    FEW,
    HONEST,
    LAYOUTS,
    MODEL,
    assert_faults_are_caught,
    with_rows,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "model"


def test_every_runtime_and_quantized_row(here):
    rows = here("workload=model", "workload.model=tiny", "precision=fp8", "sizes=2x64", *FEW)
    ran = rows[rows["impl"] != "tensorrt"]
    assert set(ran["status"]) == {"ok"}, list(ran["reason"])
    assert not ran["flags"].str.contains("fallback").any(), list(ran["flags"])
    assert (ran["peak_memory_bytes"] > ran["weight_bytes"]).all()
    assert not ran["emulated"].any()


def test_faults_show_through_a_graph(here):
    rows = here(
        *MODEL, *FEW, "workload.runtime=graph", "sizes=1x64", *with_rows(HONEST[0], *FAULTS)
    )
    assert_faults_are_caught(rows)


def test_energy_per_token(here):
    load = "iterations=sustained", "iterations.seconds=2", "workload.only=graph"
    rows = here(*MODEL, "sizes=2x64", *load)
    assert list(rows["token_energy_j"]) == pytest.approx(list(rows["energy_j"] / [128, 2]))


def test_an_encoder_has_an_engine(here, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    transformers.AutoConfig.for_model("bert", **LAYOUTS["bert"]).save_pretrained(tmp_path / "bert")
    only = "workload.only=[eager,graph,tensorrt]"
    rows = here("workload=model", "workload.model=bert", "precision=fp16", "sizes=2x16", only, *FEW)
    assert list(rows["status"]) == ["ok"] * 3, list(rows["reason"])


def test_the_example_goes_through_the_loop(here):
    tiny = "--trust", "workload.model=tiny", "sizes=1x64"
    part = here("--from", EXAMPLE / "part.yaml", *tiny, "workload.params.triton.warps=[2,4]")
    assert set(part["status"]) == {"ok"}, list(part["reason"])
    tuned = f"+workload.tuned.LlamaRMSNorm={part.attrs['path']}"
    only = "workload.runtime=compiled", "workload.only=[compiled,triton]"
    rows = here("--from", EXAMPLE / "swap.yaml", *tiny, tuned, *only)
    assert set(rows["status"]) == {"ok"}, list(rows["reason"])
    assert not rows["flags"].str.contains("fallback").any(), list(rows["flags"])
    assert list(rows["swapped_calls"].dropna()) == [5, 5]
    assert rows["saved_alone_s"].count() == 2


def test_nothing_is_traced_before_a_swap_is_timed(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "from runner.measurement.device import cupti\n"
        "def norm(self, x):\n"
        "    assert not cupti.has_run()\n"
        "    return torch.rms_norm(x, self.weight.shape, self.weight, self.variance_epsilon)\n"
    )
    swap = "+workload.swap.mine.LlamaRMSNorm=mine.py:norm", "workload.only=[graph,mine]"
    rows = cli(*MODEL, *FEW, "workload.runtime=graph", "sizes=1x16", *swap).rows
    assert set(rows["status"]) == {"ok"}, list(rows["reason"])
    assert rows["saved_alone_s"].count() == 2
