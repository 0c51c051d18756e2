"""Whole models, with random weights. tests/gpu runs these too."""

from pathlib import Path

import pytest
import torch

from runner import BadInput

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

CHANGES = Path(__file__).with_name("changes.py")
HONEST = ["fused_norm_ok", "plain_attention_ok"]
FAULTS = ["drops_a_layer_wrong", "rope_base_wrong", "sees_the_future_wrong", "stale_cache_wrong"]
MODEL = "workload=model", "workload.model=tiny", "workload.runtime=eager"
FEW = "iterations=fixed", "iterations.count=3", "iterations.warmup=0"
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 2}
LAYOUTS = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "vocab_size": 99},
    "bert": {**SMALL, "vocab_size": 99, "architectures": ["BertModel"]},
    "t5": {
        "d_model": 32,
        "d_ff": 48,
        "d_kv": 16,
        "num_layers": 2,
        "num_heads": 2,
        "vocab_size": 99,
    },
    "vit": {**SMALL, "image_size": 32, "architectures": ["ViTForImageClassification"]},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "image_size": 32},
    "whisper": {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "max_source_positions": 20,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "architectures": ["WhisperForConditionalGeneration"],
    },
}


def with_rows(*names):
    only = f"workload.only=[eager,{','.join(names)}]"
    return [only, *(f"+workload.impls.{name}={CHANGES}:{name}" for name in names)]


def assert_faults_are_caught(rows):
    for row in rows.itertuples():
        wanted = "ok" if row.impl == "eager" else row.impl.rpartition("_")[2]
        if (row.impl, row.case) == ("stale_cache_wrong", "prefill"):
            wanted = "ok"
        assert row.status == wanted, (row.impl, row.case, row.reason, row.error)


@pytest.mark.parametrize(("precision", "size"), [("bf16", "1x512"), ("fp32", "2x16")])
def test_faults_are_wrong_and_honest_changes_are_not(here, precision, size):
    names = *HONEST, *FAULTS, "returns_nothing_error"
    rows = here(*MODEL, *FEW, f"precision={precision}", f"sizes={size}", *with_rows(*names))
    assert_faults_are_caught(rows)
    assert list(rows["case"].unique()) == ["prefill", "decode"]
    fine = rows[rows["status"] == "ok"]
    batch, length = map(int, size.split("x"))
    tokens = fine["case"].map({"prefill": batch * length, "decode": batch})
    assert list(fine["tokens_per_s"]) == pytest.approx(list(tokens / fine["median_s"]))
    assert fine["kl"].max() < 1e-3 and set(fine["weights"]) == {"random"}


@pytest.mark.parametrize("kind", LAYOUTS)
def test_each_kind_of_model(here, tmp_path, kind):
    transformers.AutoConfig.for_model(kind, **LAYOUTS[kind]).save_pretrained(tmp_path / "model")
    rows = here("workload=model", "workload.model=model", "sizes=2x12", *FEW, "workload.only=eager")
    generates = kind in ("gpt2", "t5", "whisper")
    assert list(rows["case"]) == (["prefill", "decode"] if generates else ["forward"])
    assert set(rows["status"]) == {"ok"}, list(rows["reason"])
    assert not rows["flags"].str.contains("unchecked").any(), list(rows["flags"])
    assert ("samples_per_s" in rows) == (kind in ("vit", "resnet", "whisper"))


@pytest.mark.parametrize("precision", ["fp8", "nvfp4"])
def test_a_quantized_row_says_what_it_cost(here, device, precision):
    rows = here(*MODEL, *FEW, f"precision={precision}", "sizes=1x16", "workload.only=[eager,ours]")
    assert set(rows["status"]) == {"ok"}, list(rows["reason"])
    eager, ours = (rows[rows["impl"] == name].iloc[1] for name in ("eager", "ours"))
    assert (eager["computes_in"], ours["computes_in"]) == ("bf16", precision)
    assert ours["emulated"] == (device == "cpu")
    assert ours["kl"] > 1e-4 and ours["top1_pct"] < 100 and ours["quantized_calls"] == 14
    assert ours["weight_bytes"] < eager["weight_bytes"]
    assert ours["runtime_speedup"] == pytest.approx(ours["speedup"])


def test_a_training_step_checks_the_weights_gradients(here, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def frozen(model):\n"
        "    model.model.norm.register_forward_pre_hook(lambda _, x: x[0].detach())\n"
        "    return model\n"
    )
    names = with_rows("fused_norm_ok")[1:]
    only = "workload.only=[eager,graph,fused_norm_ok,frozen]"
    rows = here(
        *MODEL,
        *FEW,
        "mode=both",
        only,
        *names,
        "+workload.impls.frozen=mine.py:frozen",
        "sizes=2x16",
    )
    assert list(rows["status"]) == ["ok", "skipped", "ok", "wrong"], list(rows["reason"])
    assert set(rows["case"]) == {"forward"} and "gradient of weight" in rows["reason"][3]


def test_a_users_own_module_and_a_layer_left_unquantized(here, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\nfrom torch.nn import Linear, Sequential\n"
        "def make():\n"
        "    model = Sequential(Linear(32, 64), Linear(64, 10))\n"
        "    return model, lambda batch, length: (torch.randn(batch, length, 32),)\n"
    )
    own = "workload.model=mine.py:make", "precision=fp8", "workload.only=[eager,ours]"
    rows = here(*MODEL, *FEW, *own, "sizes=4x8")
    assert list(rows["status"]) == ["ok", "ok"], list(rows["reason"])
    assert "fallback: 1 of 2 linear layers stay in bf16, such as 1" in rows["flags"][1]


def test_a_size_that_does_not_fit_costs_only_its_rows(here, device):
    batch = 4_000_000_000 if device == "cpu" else 100_000
    rows = here(*MODEL, *FEW, f"sizes=[{batch}x4000,1x8]", "workload.only=eager")
    assert list(rows["status"]) == ["oom", "oom", "ok", "ok"]


def test_rows_that_do_not_change_the_weights_share_them():
    from workloads.model.copies import sharing_weights, weight_bytes

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    both = torch.nn.ModuleList([model, other := sharing_weights(model)])
    assert weight_bytes(both) == weight_bytes(model) and other[0] is not model[0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sizes=1x5000"], "takes up to 4,096 tokens, not 5,000"),
        (["workload.weights=trained"], "has no weights"),
        (["workload.model=/no/such/folder"], "no folder with a config.json"),
        (["workload.part=RMSNorm"], "Its classes are .*LlamaRMSNorm.* names are .*mlp.down_proj"),
        ([f"+workload.swap.a.Norm={CHANGES}:norm"], "has no part 'Norm'"),
        (["workload.layers=0"], "workload.layers is 0"),
    ],
)
def test_bad_input_names_the_fix(here, overrides, message):
    with pytest.raises(BadInput, match=message):
        here(*MODEL, *overrides)


def test_pickles_and_a_models_own_code_are_refused(here, tmp_path):
    transformers.AutoConfig.for_model("bert", **LAYOUTS["bert"]).save_pretrained(tmp_path / "a")
    (tmp_path / "a" / "pytorch_model.bin").touch()
    (row,) = here(*MODEL, "workload.model=a", "sizes=1x8", "workload.only=eager").itertuples()
    assert row.status == "error" and "no safetensors weights" in row.reason
    (tmp_path / "a" / "config.json").write_text(
        '{"model_type": "new", "auto_map": {"AutoConfig": "code.Config"}}'
    )
    with pytest.raises(BadInput, match=r"workload\.remote_code=true"):
        here(*MODEL, "workload.model=a")


@pytest.mark.parametrize(
    "line", ["model: mine.py:make", "swap: {a: {Linear: 'mine:f'}}", "remote_code: true"]
)
def test_a_file_that_names_code_needs_trust(jobs, tmp_path, line):
    (tmp_path / "a.yaml").write_text(f"workload:\n  name: model\n  {line}\n")
    with pytest.raises(BadInput, match="--trust"):
        jobs("--from", "a.yaml", "+workload.swap.b.Linear=other:f")
    (tmp_path / "a.yaml").write_text("workload: {name: model, model: org/name}")
    assert jobs("--from", "a.yaml")[0].config.workload["model"] == "org/name"


def test_a_deep_model_with_random_weights_still_tells_rounding_from_a_fault(here, tmp_path):
    deep = {**SMALL, "hidden_size": 64, "num_hidden_layers": 16, "vocab_size": 99}
    transformers.AutoConfig.for_model("llama", **deep).save_pretrained(tmp_path / "deep")
    options = "workload.model=deep", "precision=nvfp4", "sizes=1x32", "workload.only=[eager,ours]"
    rows = here(*MODEL, *FEW, *options)
    assert set(rows["status"]) == {"ok"}, list(rows["reason"])


def test_a_limit_that_would_pass_anything_proves_nothing():
    from workloads.model.closeness import Gap
    from workloads.model.quality import Limit

    loose, tight = (Limit(Gap(error, error), 2, "rounding") for error in (0.7, 0.1))
    assert "would hide a fault" in loose.doubt and not loose.judge(Gap(1.1, 1.1), "The logits")
    assert not tight.doubt and "off by 1.1" in tight.judge(Gap(1.1, 1.1), "The logits")
    assert "NaN" in loose.judge(Gap(float("inf"), float("inf")), "The logits")
