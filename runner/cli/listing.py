"""The list command: every option and key."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from runner.config.catalog import CONF
from runner.config.schema import Config, workload_defaults
from runner.config.settings import GROUPS
from runner.config.yaml_reader import Section, read_text, read_yaml
from runner.report.sheet import Column, Sheet
from runner.terminal import show
from runner.workload import BadInput

_COMMON_KEYS = [
    (
        "+workload.impls.NAME",
        "Your own implementation, as module:name, file.py:name or file.cu:name",
    ),
    ("+workload.expect.NAME", "Launches that it must make, as {KERNEL_PATTERN: COUNT}"),
    (
        "+workload.params.NAME.KEY",
        "Keyword arguments for NAME, as a list. Each combination is a row.",
    ),
    ("workload.baseline", "The implementation that speed-ups refer to. By default, the first."),
    ("workload.only", "The implementations to run, besides a baseline that you named"),
    ("+env.NAME", "An environment variable for the job's workers, set before torch loads"),
    ("hydra/launcher", "slurm or submitit_local, to run a sweep's jobs elsewhere"),
]


def list_command(arguments: argparse.Namespace) -> int:
    groups = keys_by_group([CONF, *filter(None, [arguments.config_dir])])
    show(_sheet(title, lines) for title, lines in groups.items())
    return 0


def keys_by_group(folders: list[Path]) -> dict[str, list[tuple[str, str]]]:
    """What to write, and what it is for. The first folder is the built-in one."""
    own = (p.name for folder in folders[1:] for p in sorted(folder.glob("*")) if p.is_dir())
    groups = {}
    for group in dict.fromkeys([*GROUPS, *own]):
        files = sorted(file for folder in folders for file in (folder / group).glob("*.y*ml"))
        groups[group.capitalize()] = [line for f in files for line in _option_lines(f, group)]
    keys = [(key.name, key.metadata["about"]) for key in fields(Config) if key.metadata]
    return groups | {"Other keys": keys + _COMMON_KEYS}


def _sheet(title: str, lines: list[tuple[str, str]]) -> Sheet:
    keys = Column("write", [key for key, _ in lines], numeric=False)
    return Sheet(
        title, [keys], [Column("for", [about for _, about in lines], numeric=False)], is_prose=True
    )


def _option_lines(file: Path, group: str) -> list[tuple[str, str]]:
    """The option's first comment, and each key that has one at the end of its line."""
    text = read_text(file)
    comments = [line.partition("# ")[2] for line in text.splitlines()]

    def keys(section: Section, prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in section.items():
            if (about := comments[section.lines[key] - 1]) and key not in workload_defaults():
                yield f"  {prefix}{key}", about
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, Section) else ()

    about = next((line for line in comments if line and not line.startswith("@package")), "")
    lines = [(f"{group}={file.stem}", about)]
    with suppress(BadInput):  # Choosing the option will say what is wrong with it.
        lines += keys(read_yaml(file), "" if "@package _global_" in text else f"{group}.")
    return lines
