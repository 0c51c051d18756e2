"""One change to a config, from the command line or a file, and how it is applied."""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from omegaconf import BooleanNode, FloatNode, IntegerNode, ValidationError

from runner.config.errors import BadKey, unknown
from runner.config.schema import SELECTION_KEYS, workload_defaults
from runner.config.sizes import SIZES_KEYS, is_preset_name

GROUPS = ("workload", "precision", "device", "sizes", "iterations", "experiment")

# The first four are Hydra's `key=`, `+key=`, `++key=` and `~key`. A file has no prefixes, so
# its settings may add keys wherever the names are the user's to choose.
Mode = Literal["set", "add", "force", "delete", "file"]


@dataclass(frozen=True)
class Setting:
    path: tuple[str, ...]
    value: Any
    mode: Mode = "set"
    #: "file:line", or empty for the command line.
    where: str = ""
    #: Relative paths in the value start here.
    folder: Path = field(default_factory=Path.cwd)
    trusted: bool = True

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def is_choice(self) -> bool:
        """Whether this picks an option of a config group."""
        if self.mode == "delete":
            return False
        if self.key == "sizes":
            return is_preset_name(self.value)
        return self.key in GROUPS and not isinstance(self.value, dict)


#: One value of a swept key, and the settings that apply it.
Step = tuple[Any, list[Setting]]


@dataclass(frozen=True)
class Axis:
    """A swept key."""

    key: str
    steps: list[Step]
    #: Whether the values are a YAML list, rather than in the command line's grammar.
    is_listed: bool = True


def apply(tree: dict[str, Any], setting: Setting) -> None:
    is_own_key = len(setting.path) == 2 and setting.path[1] not in workload_defaults()
    may_go = len(setting.path) > 2 or (setting.path[0] == "workload" and is_own_key)
    if setting.mode == "delete" and not may_go:
        raise BadKey(setting.key, f"{setting.key} can't be removed. Give it another value.")
    if setting.path[0] == "secrets":
        raise BadKey(setting.key, "secrets is not a key. Set a variable with +env.NAME=VALUE.")
    if setting.path[0] == "sizes" and _set_shapes(tree["sizes"], setting):
        return
    section = tree
    for depth, name in enumerate(setting.path):
        if name not in section and not _may_add(setting, depth, section):
            raise BadKey(setting.key, _unknown_key(setting, depth, section))
        if depth < len(setting.path) - 1:
            if section.get(name) is None:
                section[name] = {}
            section = section[name]
            if not isinstance(section, dict):
                parent = ".".join(setting.path[: depth + 1])
                raise BadKey(setting.key, f"{parent} has no keys. Write {parent}=VALUE.")
    if setting.mode == "delete":
        del section[name]
    else:
        section[name] = _combine(setting.key, section.get(name), copy.deepcopy(setting.value))


def _set_shapes(sizes: dict[str, Any], setting: Setting) -> bool:
    """Returns whether the setting gives shapes, which also resets what belonged to the old ones."""
    shapes, (_, *below) = setting.value, setting.path
    if not below and isinstance(shapes, dict) and set(shapes) & set(SIZES_KEYS):
        sizes |= _no_shapes() if "shapes" in shapes else {}
        return False
    if below and below[0] not in SIZES_KEYS:  # One axis of a grid.
        old = sizes["shapes"]
        grid = old[0] if isinstance(old, list) and len(old) == 1 else old
        shapes = (grid if isinstance(grid, dict) else {}) | {".".join(below): shapes}
    elif below not in ([], ["shapes"]):
        return False
    sizes |= _no_shapes() | {"shapes": shapes} | ({} if below else {"params": {}})
    return True


def _no_shapes() -> dict[str, Any]:
    return {"cpu_shapes": None, "counts": [], "counts_by_tokens": {}}


def _may_add(setting: Setting, depth: int, section: dict[str, Any]) -> bool:
    parent = setting.path[:depth]
    if parent in ((), ("sizes",), ("iterations",)):
        return parent == ("iterations",)  # Validation knows which policy has which key.
    if parent == ("workload",) and setting.path[1] in SELECTION_KEYS:
        return True
    if setting.mode == "file":
        return not section or parent == ("env",) or (parent[0] == "workload" and depth > 1)
    return setting.mode in ("add", "force")


def _unknown_key(setting: Setting, depth: int, section: dict[str, Any]) -> str:
    prefix = "".join(f"{name}." for name in setting.path[:depth])
    if depth > 1 and setting.mode == "set" and not section:
        return f"{setting.key} is a new key. Put + in front: +{setting.key}=..."
    known = [prefix + str(name) for name in section if prefix or name != "secrets"]
    return unknown("key", prefix + setting.path[depth], known)


def _combine(key: str, old: Any, new: Any) -> Any:
    """`new` in the type of `old`, which is all that is known of a workload's own keys."""
    if isinstance(old, dict):
        if not isinstance(new, dict):
            raise BadKey(key, f"{key} must be a mapping, not '{new}'.")
        return old | {name: _combine(f"{key}.{name}", old.get(name), new[name]) for name in new}
    if old is None or new is None or "${" in f"{old}{new}" or not key.startswith("workload."):
        return new
    if isinstance(old, list):
        values = new if isinstance(new, list) else [new]
        numeric = old and all(isinstance(value, int | float) for value in old)
        return [_combine(key, old[0], value) for value in values] if numeric else values
    if not isinstance(old, int | float):
        return new if isinstance(new, list | dict) else str(new)
    for node in [BooleanNode] if isinstance(old, bool) else [IntegerNode, FloatNode]:
        with suppress(ValidationError):
            return node(str(new))._value()
    kind = "true or false" if isinstance(old, bool) else "a number"
    raise BadKey(key, f"{key} must be {kind}, not '{new}'.")
