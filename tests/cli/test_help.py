import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from runner.config.catalog import CONF


def test_help_opens_with_examples(cli):
    assert cli("--help").out.splitlines()[2] == "Examples:"


def test_list_describes_every_option(command):
    text = command("list").out
    assert max(map(len, text.splitlines())) <= 100
    for file in CONF.glob("*/*.yaml"):
        assert re.search(rf"^{file.parent.name}={file.stem} +\w", text, re.MULTILINE), file
    assert re.search(r"^ +iterations.count +Samples$", text, re.MULTILINE)
    assert re.search(r"^repeats +Fresh processes", text, re.MULTILINE)


def test_cfg_shows_what_would_run(command):
    shown = yaml.safe_load(command("sizes=512", "workload=gemm", "--cfg", "job").out)
    assert (shown["precision"], shown["sizes"]["shapes"]) == ("bf16", ["512x512x512"])


def test_completion_in_bash():
    script = """
        eval "$(runner -sc install=bash)"
        COMP_LINE="runner $1"; COMP_POINT=${#COMP_LINE}; COMP_CWORD=1; COMP_WORDS=(runner "$1")
        hydra_bash_completion
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def complete(word):
        command = ["bash", "-c", script, "bash", word]
        return subprocess.check_output(command, env={**os.environ, "PATH": path}, text=True).split()

    assert complete("workload=fp") == ["workload=fp8_gemm"]
    assert complete("repe") == ["repeats="]


def test_selfcheck_and_doctor_on_a_cpu(cli):
    lines = [line.split() for line in cli("selfcheck", "device=cpu").out.splitlines()]
    (longest,) = (words for words in lines if words[:1] == ["1000"])
    assert 1000 <= float(longest[1]) < 20_000
    doctor = cli("doctor", "device=cpu")
    assert doctor.code == 0
    for line in ("timer wall +yes", "timer kernel +no +needs a GPU", "precision fp32 +yes"):
        assert re.search(f"^{line}", doctor.out, re.MULTILINE), line
    assert re.search(r"^extra tensorrt +(yes|no +pip install)", doctor.out, re.MULTILINE)
