"""What a file from someone else may not do."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from runner.config.catalog import CONF, builtin_targets
from runner.config.schema import Config
from runner.config.settings import Setting
from runner.config.yaml_reader import MAX_BYTES, read_yaml
from runner.workload import BadInput, cache_dir

_ADVICE = "Add --trust if you trust this file."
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
            raise BadInput(f"{where}: '{key}' would {power}. {_ADVICE}")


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
    if path[0] == "env":
        return "set an environment variable, which can load code"
    if re.match(r"hydra($|/)", path[0]) and path != ("hydra", "mode"):
        return "change Hydra's own settings"
    if isinstance(value, str) and _INTERPOLATION.search(value):
        return "be interpolated, which can read environment variables"
    if "plugins" in path:
        return "load a plugin"
    if path == ("workload", "_target_") and value in builtin_targets():
        return ""
    names_code = "_target_" in path or path[:2] == ("workload", "impls") or path == ("checkout",)
    return "import code" if names_code else ""


def check_options(config: Config, settings: Sequence[Setting]) -> None:
    """Which of a workload's own keys have a power is known only once the workload is."""
    for key, power in guarded_options(config.workload).items():
        for setting in settings:
            paths = (path[:2] for path, _ in _leaves(setting.path, setting.value))
            if not setting.trusted and ("workload", key) in paths:
                raise BadInput(f"{setting.where}: 'workload.{key}' would {power}. {_ADVICE}")


def guarded_options(workload: dict[str, Any]) -> dict[str, str]:
    guarded = {}
    for key, rule in _powers().get(str(workload.get("_target_")), {}).items():
        power, pattern = (rule, "") if isinstance(rule, str) else (rule["power"], rule["if"])
        if (value := workload.get(key)) and re.search(pattern, str(value)):
            guarded[key] = power
    return guarded


def code_keys(config: Config) -> list[str]:
    """Those under `workload` whose values name code, apart from the workload's own class."""
    return [
        "impls",
        *(key for key, power in guarded_options(config.workload).items() if power == "run code"),
    ]


def code_references(config: Config) -> list[str]:
    values = [config.workload[key] for key in code_keys(config)]
    return [str(leaf) for _, leaf in _leaves((), values)]


@cache
def _powers() -> dict[str, dict[str, Any]]:
    return read_yaml(CONF / "trust.yaml")


def needs_trust(saved: dict[str, Any]) -> bool:
    """Whether someone else needs --trust to run this config.yaml."""
    if any(_power_needed(*leaf) for leaf in _leaves((), saved)):
        return True
    return isinstance(saved.get("workload"), dict) and bool(guarded_options(saved["workload"]))


def remember_own(content: bytes) -> None:
    """Note that this user wrote a file, so that `reproduce` and `resume` need no --trust."""
    with suppress(OSError):  # Then --trust is asked for, which is safe.
        _marker(content).touch()


def is_own(file: Path) -> bool:
    try:
        is_small = file.is_file() and file.stat().st_size <= 4 * MAX_BYTES
        return is_small and _marker(file.read_bytes()).exists()
    except OSError:
        return False


def _marker(content: bytes) -> Path:
    return cache_dir("own-configs") / hashlib.sha256(content).hexdigest()
