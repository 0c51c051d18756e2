"""What is read in several ways means the same in all of them, or is refused."""

import json

import pytest

from runner import BadInput

OPTION = "# @package _global_\nworkload:\n  name: mine\n  _target_: workloads.gemm.Gemm\n"
OPTION += "  axes: [M, N, K]\n"


@pytest.mark.parametrize("text", ["no", "off", "1e3", "1_000", "1:30", "null", "2026-01-01"])
def test_there_is_one_yaml_dialect(jobs, tmp_path, text):
    (tmp_path / "conf/workload").mkdir(parents=True)
    for file in ("conf/workload/mine.yaml", "mine.yaml"):
        (tmp_path / file).write_text(f"{OPTION}  flag: {text}\n")
    (as_option,) = jobs("--config-dir", "conf", "workload=mine")
    (as_file,) = jobs("--from", "mine.yaml", "--trust")
    assert repr(as_option.config.workload["flag"]) == repr(as_file.config.workload["flag"])


def test_a_users_option_wins_over_ours_of_that_name(jobs, tmp_path):
    (tmp_path / "conf/workload").mkdir(parents=True)
    (tmp_path / "conf/workload/gemm.yaml").write_text(OPTION)
    assert jobs("--config-dir", "conf", "workload=gemm")[0].config.workload["name"] == "mine"


def test_the_iteration_policy_is_a_group_like_the_others(jobs, tmp_path):
    (tmp_path / "conf/iterations").mkdir(parents=True)
    (tmp_path / "conf/iterations/long.yaml").write_text("policy: fixed\ncount: 999\n")
    assert jobs("--config-dir", "conf", "iterations=long")[0].config.policy.count == 999


@pytest.mark.parametrize(
    ("override", "advice"),
    [("label=bob's", 'label="bob'), ("sizes=" + "[" * 400 + "8" + "]" * 400, "sizes=[")],
    ids=["apostrophe", "nested"],
)
def test_a_message_says_what_to_type(jobs, override, advice):
    with pytest.raises(BadInput) as refused:
        jobs(override)
    assert advice in str(refused.value).replace("\\", "") and len(str(refused.value)) < 400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('M,N,K,layer\n8,8,8,"up\n16,8,8,down\n32,8,8,gate"\n64,8,8,out\n', "2: A quote opens"),
        ("M,N,K,count,note\n64,4,096,512,3\n", "2: 4,096 may be one number"),
    ],
)
def test_a_sheet_that_would_be_misread_is_refused(jobs, tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(BadInput, match=message):
        jobs("workload=gemm", "sizes=s.csv")


def test_counts_are_read_and_an_unused_column_is_named(jobs, tmp_path, capsys):
    (tmp_path / "s.csv").write_text("M,N,K,Counts,Batch\n8,8,8,3,2\n")
    assert jobs("workload=gemm", "sizes=s.csv")[0].config.sizes.counts == [3]
    assert "Batch" in capsys.readouterr().err


SMALL = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 99, "num_hidden_layers": 3}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "line", "left_out"),
    [
        ({"model_type": "qwen3_moe", "num_experts": 10}, "mlp.gate,5,10,32,3,5", "experts"),
        ({"model_type": "albert", "embedding_size": 8}, "ffn,5,48,32,3,5", "attention"),
        (
            {"model_type": "llama", "_attn_implementation": "flash_attention_2"},
            "lm_head,5,99,32,1,5",
            "self_attn",
        ),
        (
            {
                "model_type": "llava",
                "architectures": ["LlavaForConditionalGeneration"],
                "text_config": {"model_type": "llama", **SMALL},
            },
            "mlp.down_proj,5,32,48,3,5",
            "mlp.fc1",
        ),
    ],
    ids=["a router", "a shared layer", "no architecture", "a vision tower"],
)
def test_shapes_are_what_a_model_computes(command, tmp_path, config, line, left_out):
    pytest.importorskip("transformers")
    (tmp_path / "config.json").write_text(json.dumps(SMALL | config))
    done = command("shapes", tmp_path, "--tokens", "5")
    assert line in done.out.splitlines(), done.out + done.err
    assert (left_out in done.err, "assumes" in done.err) == (True, False)
