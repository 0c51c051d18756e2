"""The list command: every option and key, described by its comment in conf/."""

from __future__ import annotations

import argparse
import re
from dataclasses import fields
from pathlib import Path

from runner.cli.terminal import show
from runner.config.catalog import CONF
from runner.config.schema import Config, workload_defaults
from runner.config.settings import GROUPS
from runner.report.sheet import Column, Sheet

_COMMON_KEYS = [
    ("+workload.impls.NAME", "Your own implementation, as module:function or file.py:function"),
    ("+workload.expect.NAME", "Launches that it must make, as {KERNEL_PATTERN: COUNT}"),
    ("hydra/launcher", "slurm or submitit_local, to run a sweep's jobs elsewhere"),
]


def list_command(arguments: argparse.Namespace) -> int:
    folders = [CONF, *filter(None, [arguments.config_dir])]
    sheets = []
    for group in GROUPS:
        files = sorted(file for folder in folders for file in (folder / group).glob("*.yaml"))
        lines = []
        for file in files:
            lines.append((f"{group}={file.stem}", _description(file)))
            lines += [(f"  {key}", about) for key, about in _commented_keys(file, group)]
        sheets.append(_sheet(group.capitalize(), lines))
    keys = [(key.name, key.metadata["about"]) for key in fields(Config) if key.metadata]
    show([*sheets, _sheet("Other keys", keys + _COMMON_KEYS)])
    return 0


def _sheet(title: str, lines: list[tuple[str, str]]) -> Sheet:
    keys = Column("write", [key for key, _ in lines], numeric=False)
    return Sheet(title, [keys], [Column("for", [about for _, about in lines], numeric=False)])


def _description(file: Path) -> str:
    comment = re.search(r"^# (?!@package)(.+)", file.read_text("utf-8-sig"), re.MULTILINE)
    return comment[1] if comment else ""


def _commented_keys(file: Path, group: str) -> list[tuple[str, str]]:
    """The keys that have a comment after them, or indented on the lines before."""
    text = file.read_text("utf-8-sig")
    parents = [] if "@package _global_" in text else [(-1, group)]
    keys, comment = [], ""
    for line in text.splitlines():
        if above := re.match(r" +# (.+)", line):
            comment = f"{comment} {above[1]}".strip()
        elif key := re.match(r"( *)(\w+):(?:.*? # (.+))?", line):
            parents = [*(p for p in parents if p[0] < len(key[1])), (len(key[1]), key[2])]
            if (about := key[3] or comment) and key[2] not in workload_defaults():
                keys.append((".".join(name for _, name in parents), about))
            comment = ""
    return keys
