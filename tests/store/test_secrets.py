"""A run is safe to send."""

import subprocess

import pytest

from runner import secrets

PLANTED = {
    name: f"{name.lower()}-0123456789abcdef"
    for name in (
        "TYPED",
        "RESOLVED",
        "FILE",
        "SWEPT",
        "AMBIENT",
        "IGNORED",
        "QUOTED",
        "URL",
        "USER",
        "OPTION",
        "PARAM",
    )
}
WORKLOAD = """
import os, torch, settings
from runner import Call, Case, Findings, Implementation, Workload

class Tells(Implementation):
    def bind(self, problem, case):
        token = os.environ["AMBIENT_TOKEN"]
        print(dict(os.environ))
        found = Findings(metrics={"used": token}, files={"dump.txt": token.encode()})
        return Call(case.inputs[0].neg, report=lambda: found)

def raises(x, token):
    print(token)
    print(os.environ["INDEX"].partition("@")[0].rpartition(":")[2])
    settings.log_in(os.environ["HF_TOKEN"])

class Private(Workload):
    def __init__(self, login, api_key, pad_token):
        assert api_key.endswith('0123456789abcdef') and pad_token == '<|endoftext|>'
        assert login.endswith(os.environ["MY_API_KEY"]) and "$" not in os.environ["HF_TOKEN"]

    def implementations(self):
        return {"tells": Tells(), "raises": raises}

    def case(self, problem):
        return Case(inputs=(torch.randn(99),), reference=torch.neg)
"""
CONFIG = f"""
workload:
  _target_: private.py:Private
  login: me:${{oc.env:MY_API_KEY}}
  api_key: {PLANTED["OPTION"]}
  pad_token: <|endoftext|>
label: run of ${{oc.env:MY_API_KEY}}
sizes: 8
iterations: quick
env:
  AWS_SECRET_ACCESS_KEY: {PLANTED["FILE"]}
  INDEX: https://me:{PLANTED["URL"]}@example.invalid/simple
  REMOTE: https://{PLANTED["USER"]}@example.invalid/code
  PLAIN: kept-as-it-is
"""
SETTINGS = f"""
KEY = "{PLANTED["IGNORED"]}"

def log_in(token):
    raise RuntimeError("can't log in", token, KEY, len("{PLANTED["QUOTED"]}"))
"""


def leaks(text):
    return [name for name, value in PLANTED.items() if value in text]


def test_no_secret_reaches_a_run_a_report_or_an_export(cli, command, tmp_path):
    files = {"private.py": WORKLOAD, "private.yaml": CONFIG, ".gitignore": "settings.py\n"}
    for name, text in {**files, "settings.py": SETTINGS}.items():
        (tmp_path / name).write_text(text)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    env = {"MY_API_KEY": PLANTED["RESOLVED"], "AMBIENT_TOKEN": PLANTED["AMBIENT"]}
    typed = f"+env.HF_TOKEN={PLANTED['TYPED']}", f"+env.DB_PASSWORD={PLANTED['SWEPT']},other-one"
    typed += (f"+workload.params.raises.token={PLANTED['PARAM']}",)
    done = cli("--from", "private.yaml", "--trust", "device=cpu", *typed, "-m", env=env)
    assert list(done.rows["status"]) == ["ok", "error"] * 2, done.err

    assert command("report", done.run, "-o", done.run / "report.html").code == 0
    texts = {str(f): f.read_text(errors="replace") for f in done.run.rglob("*") if f.is_file()}
    texts["screen"] = done.out + done.err
    for verb, form in ((v, f) for v in ("summary", "history") for f in ("csv", "json", "markdown")):
        texts[verb + form] = command(verb, done.run, "--format", form).out
    assert {name: leaks(text) for name, text in texts.items() if leaks(text)} == {}
    config = (done.run / "0" / "config.yaml").read_text()
    assert "HF_TOKEN: ${oc.env:HF_TOKEN}" in config and "kept-as-it-is" in config
    assert "api_key: ${oc.env:WORKLOAD_API_KEY}" in config and "<|endoftext|>" in config
    assert "settings.py" in (done.run / "0" / "imports.json").read_text()
    assert 'settings.py", line 5, in log_in' in (done.run / "0" / "run.log").read_text()
    assert not list(done.run.glob("0/source/*settings.py"))

    refused = cli("reproduce", done.run / "0", env=env)
    assert (refused.code, "from the environment, and it is not set" in refused.err) == (2, True)
    env |= dict.fromkeys(
        ("HF_TOKEN", "DB_PASSWORD", "AWS_SECRET_ACCESS_KEY", "INDEX", "REMOTE"), "a://b:c@d"
    )
    env |= {"WORKLOAD_API_KEY": PLANTED["OPTION"], "WORKLOAD_PARAMS_RAISES_TOKEN": "another-one"}
    assert list(cli("reproduce", done.run / "0", env=env).rows["status"]) == ["ok", "error"]


def test_the_report_of_an_older_run_shows_no_secret(saved_job, command, tmp_path):
    row = {"status": "error", "reason": f"Bad token {PLANTED['TYPED']}"}
    job = saved_job("old", {"impl": "b"}, row, format=1, swept={"env.HF_TOKEN": PLANTED["TYPED"]})
    env = f"env:\n  HF_TOKEN: {PLANTED['TYPED']}\n  PLAIN: kept-as-it-is\n"
    (job / "config.yaml").write_text(f"format: 1\nworkload:\n  api_key: {PLANTED['FILE']}\n{env}")
    assert command("report", job, "-o", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert (
        leaks(page + command("summary", job, "--format", "csv").out),
        "kept-as-it-is" in page,
    ) == ([], True)


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "WANDB_API_KEY", "PGPASSWORD", "githubPat", "MYSQL_PWD"]
)
def test_names_of_credentials(name):
    assert secrets.is_secret(name)


@pytest.mark.parametrize("name", ["TOKENIZERS_PARALLELISM", "PATH", "PWD", "MAX_TOKENS", "KEYS"])
def test_ordinary_names(name):
    assert not secrets.is_secret(name)


@pytest.mark.parametrize(
    ("key", "value", "is_hidden"),
    [
        ("password", "hunter2", True),
        ("hubToken", "q8Zr4-Lm09xTt2w", True),
        ("index", "https://me:hunter2@example.invalid", True),
        ("headers", ["Accept: all", "Bearer hf_0123456789abcdefgh"], True),
        ("eos_token", "<|reserved_special_token_12|>", False),
        ("token", "hf_" + "abcdefghijklmnopq" * 2, True),
        ("model", "team/hf_llama_tiny_random_v2", False),
        ("key", "last_hidden_state", False),
        ("secret_file", "keys/service-2.json", False),
        ("impls", {"one_pass": "kernels/softmax_v2.py:forward"}, False),
    ],
)
def test_a_workloads_key_is_hidden_if_it_holds_a_credential(key, value, is_hidden):
    found = secrets.typed_in({"workload": {key: value}})
    assert bool(found) == is_hidden
    assert all(secrets.is_secret(name, text) for name, text in found.items())
