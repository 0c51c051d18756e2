"""Finds the files of a problem set."""

from __future__ import annotations

import re
from pathlib import Path
from types import ModuleType
from typing import Any

from runner import BadInput

MAX_PROBLEMS = 10_000


def existing_path(key: str, value: object, expected: str) -> Path:
    if not value or not isinstance(value, str):
        raise BadInput(f"Set {key}=PATH to {expected}.")
    if not Path(value).exists():
        raise BadInput(f"{key}: there is no {value}. Name {expected}.")
    return Path(value).absolute()


def in_order(files: list[Path], folder: Path) -> list[Path]:
    """Problem 2 comes before problem 10."""
    if len(files) > MAX_PROBLEMS:
        raise BadInput(f"{folder} has over {MAX_PROBLEMS:,} problems. Name a part of it.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(12), str(file)))


def attribute(module: ModuleType, name: str) -> Any:
    if not callable(found := getattr(module, name, None)):
        raise BadInput(f"{module.__file__} must define `{name}`.")
    return found
