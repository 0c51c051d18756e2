"""What a file from someone else may not do."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.config.catalog import builtin_targets
from runner.workload import BadInput, cache_dir

_INTERPOLATION = re.compile(r"(?<!\\)(\\\\)*\$\{")


def check_setting(path: tuple[str, ...], value: Any, where: str, trusted: bool) -> None:
    for leaf_path, leaf in _leaves(path, value):
        key = ".".join(leaf_path)
        if re.match(r"out$|hydra\.(run|sweep)\.|hydra\..*(folder|dir)$", key):
            raise BadInput(
                f"{where}: A file can't choose where output goes. "
                f"Remove '{key}', and pass out=FOLDER on the command line."
            )
        if not trusted and (power := _power_needed(leaf_path, leaf)):
            raise BadInput(f"{where}: '{key}' would {power}. Add --trust if you trust this file.")


def _leaves(path: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _leaves((*path, name), child)
    elif isinstance(value, list):
        for child in value:
            yield from _leaves(path, child)
    elif value is not None:
        yield path, value


def _power_needed(path: tuple[str, ...], value: Any) -> str:
    if re.match(r"hydra($|/)", path[0]):
        return "change Hydra's own settings"
    if isinstance(value, str) and _INTERPOLATION.search(value):
        return "be interpolated, which can read environment variables"
    if "plugins" in path:
        return "load a plugin"
    if path == ("workload", "_target_") and value in builtin_targets():
        return ""
    return "import code" if "_target_" in path or path[:2] == ("workload", "impls") else ""


def remember_own(config_text: str, tree: dict[str, Any]) -> None:
    """Note that this user wrote a config, so that `reproduce` and `resume` need no --trust."""
    if any(_power_needed(path, leaf) for path, leaf in _leaves((), tree)):
        with suppress(OSError):  # Then --trust is asked for, which is safe.
            _marker(config_text.encode()).touch()


def is_own(config_file: Path) -> bool:
    try:
        return config_file.is_file() and _marker(config_file.read_bytes()).exists()
    except OSError:
        return False


def _marker(content: bytes) -> Path:
    return cache_dir("own-configs") / hashlib.sha256(content).hexdigest()
