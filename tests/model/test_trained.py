"""Models from the hub, with their trained weights."""

from pathlib import Path

import pytest

from runner import BadInput
from tests.model.hub_models import require_hub_model
from tests.model.test_rows import FAULTS, FEW, HONEST, assert_faults_are_caught, with_rows

pytestmark = pytest.mark.slow


def test_faults_in_a_trained_model_are_wrong(here):
    require_hub_model(name := "HuggingFaceTB/SmolLM2-135M-Instruct")
    model = "workload=model", f"workload.model={name}", "workload.layers=3", "precision=fp32"
    rows = here(*model, *FEW, "sizes=1x32", *with_rows(HONEST[0], *FAULTS))
    assert_faults_are_caught(rows)
    assert rows["perplexity"][0] == pytest.approx(rows["perplexity"][1], rel=1e-3)


def test_a_run_pins_its_revision(cli):
    revision = require_hub_model(name := "sentence-transformers/all-MiniLM-L6-v2")
    model = "workload=model", f"workload.model={name}", "workload.only=eager", "precision=fp32"
    done = cli(*model, "workload.layers=1", *FEW, "sizes=1x8", "device=cpu")
    assert list(done.rows["status"]) == ["ok"], done.err
    assert f"model: {name}@{revision}" in Path(done.run, "config.yaml").read_text()


def test_without_a_network_the_message_says_so(here, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(BadInput, match="Can't reach the hub for nobody/nothing"):
        here("workload=model", "workload.model=nobody/nothing")
