"""Makes the paths in a config absolute, so that it runs the same from any folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.config.catalog import builtin_targets
from runner.config.schema import Config
from runner.config.trust import code_keys

KeyPath = tuple[str, ...]


def anchor_paths(config: Config, folder_of: Callable[[KeyPath], Path | None]) -> None:
    """`folder_of` says where a key's relative paths start, or None if it is anchored already."""

    def walk(path: KeyPath, value: Any, anchor: Callable[[str, Path], str]) -> Any:
        if isinstance(value, dict):
            return {name: walk((*path, str(name)), child, anchor) for name, child in value.items()}
        if isinstance(value, list):
            return [walk(path, child, anchor) for child in value]
        folder = folder_of(path)
        return anchor(value, folder) if folder and value and isinstance(value, str) else value

    workload = config.workload
    anchors: dict[str, Callable[[str, Path], str]] = dict.fromkeys(workload["paths"], _anchor_file)
    anchors |= {key: _anchor_code for key in ("_target_", *code_keys(config)) if key not in anchors}
    for name, anchor in anchors.items():
        if name in workload:
            workload[name] = walk(("workload", name), workload[name], anchor)


def anchor_folders(impls: Any, folder_of: Callable[[KeyPath], Path | None]) -> None:
    """Before validation, which can't tell a folder's bare name from a mistyped function."""
    for name, reference in impls.items() if isinstance(impls, dict) else ():
        folder, text = folder_of(("workload", "impls", str(name))), str(reference)
        if folder and text and ":" not in text and os.path.isdir(path := _absolute(text, folder)):
            impls[name] = path


def _absolute(text: str, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(text))


def _anchor_file(text: str, folder: Path) -> str:
    if ".py:" in text:
        return _anchor_code(text, folder)
    path = _absolute(text, folder)
    suffix = Path(text).suffix[1:]
    # Anything else may be a name, such as a hub model's Org/Model-2.1.
    is_file_name = suffix.isalnum() and suffix[0].isalpha()
    return path if is_file_name or os.path.exists(path) else text


def _anchor_code(reference: str, folder: Path) -> str:
    if ":" not in reference and (reference.endswith(".json") or "/" in reference):
        return _absolute(reference, folder)  # A solution's file, or a folder of them.
    module, _, name = reference.rpartition(":" if ":" in reference else ".")
    if module.endswith((".py", ".cu", ".cpp")):
        return f"{_absolute(module, folder)}:{name}"
    stem = folder.joinpath(*module.split("."))
    beside = next(filter(os.path.isfile, [f"{stem}.py", f"{stem}/__init__.py"]), None)
    return f"{beside}:{name}" if beside and reference not in builtin_targets() else reference
