"""Layers conf/, a shared file and the command line into one job's config."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.config.catalog import Catalog, builtin_targets
from runner.config.errors import BadKey
from runner.config.paths import KeyPath, anchor_folders, anchor_paths
from runner.config.schema import Config
from runner.config.settings import Setting, apply
from runner.config.size_sources import expand_sizes
from runner.config.trust import check_options, guarded_options
from runner.config.validate import check_device, choose, validate
from runner.workload import BadInput

SHAPE_KEYS = ("sizes", "sizes.shapes")


def replaced_groups(settings: list[Setting]) -> set[str]:
    """Where the command line picks another option than the file, the file's keys don't apply."""
    in_file = {(s.key.removesuffix(".name"), str(s.value).lower()) for s in settings if s.where}
    picks = (s for s in settings if not s.where and (s.is_choice or s.key == "sizes"))
    return {s.key for s in picks if (s.key, str(s.value).lower()) not in in_file}


@dataclass
class Layers:
    catalog: Catalog
    saved: bool
    #: That of the config's file.
    checkout: str = ""
    #: What the user should know of how the sizes were read.
    notes: dict[str, None] = field(default_factory=dict)
    #: Keys that a file sweeps, and so need no + on the command line.
    sweepable: set[str] = field(default_factory=set)

    def picks(self, setting: Setting) -> bool:
        """Whether it decides which files are composed."""
        names_workload = setting.key in ("workload.name", "workload._target_")
        return setting.is_choice or names_workload or self.catalog.has_group(setting.key)

    def config(self, settings: list[Setting]) -> Config:
        def setter_of(path: KeyPath) -> Setting | None:
            """The latest of the settings that name this key most closely."""
            related = (s for s in reversed(settings) if s.path[: len(path)] == path[: len(s.path)])
            return max(related, key=lambda s: len(s.path[: len(path)]), default=None)

        def folder_of(path: KeyPath) -> Path | None:
            setting = setter_of(path)
            if setting and setting.where and self.saved and path[1] in ("_target_", "impls"):
                # A module beside a saved config must not stand in for the one that it names.
                return setting.folder if ".py:" in str(setting.value) else None
            return setting.folder if setting else Path.cwd()

        try:
            tree: dict[str, Any] = self.tree(settings) | {"sweep": {}}
            tree.pop("hydra", None)
            anchor_folders(tree["workload"].get("impls"), folder_of)
            config = validate(tree, () if self.saved else self.catalog.own_groups)
        except BadKey as error:
            raise _located(error, setter_of(tuple(error.key.split(".")))) from None
        check_options(config, [s for s in settings if setter_of(s.path) is s])
        anchor_paths(config, folder_of)
        code: list[tuple[str, ...]] = [("impls", str(name)) for name in config.workload["impls"]]
        code += [(key,) for key in guarded_options(config.workload)]
        if config.workload["_target_"] not in builtin_targets():
            code.append(("_target_",))
        if any((setting := setter_of(("workload", *key))) and setting.where for key in code):
            config.checkout = config.checkout or self.checkout
        return config

    def tree(self, settings: list[Setting]) -> dict[str, Any]:
        chosen = replaced_groups(settings)
        settings = [s for s in settings if not (s.where and s.path[0] in chosen)]
        keys = {setting.key for setting in settings if setting.where}
        own_workload = "workload._target_" in keys and "workload" not in keys
        choices: dict[str, str | None] = {"workload": None} if own_workload else {}
        values = []
        for setting in sorted(settings, key=_precedence):
            if setting.key == "workload.name" and not own_workload:
                setting = replace(setting, path=("workload",))
            try:
                values += self.route(setting, choices, own_workload)
            except BadKey as error:
                raise _located(error, setting) from None
        if self.saved and set(choices) <= {"workload"} and own_workload:
            tree = asdict(Config())
        else:
            tree = self.catalog.compose(choices)
            if self.saved:
                blank = asdict(Config())
                tree |= {name: blank[name] for name in {"sizes", "iterations"} - chosen}
        if "sizes" in choices and not self.saved and len(choices) > 1:
            # A preset that is asked for wins over the shapes of an experiment, as a later layer.
            tree["sizes"] |= {
                k: v for k, v in self.catalog.preset(str(choices["sizes"])).items() if k != "params"
            }
        params, shaper = set(tree["sizes"]["params"]), None
        try:
            for setting in values:
                is_param = setting.path[:2] == ("sizes", "params") and len(setting.path) == 3
                is_known = is_param and (
                    setting.path[2] in params or (setting.where and not params)
                )
                if setting.mode in ("set", "file") and (
                    is_known or (not setting.where and setting.key in self.sweepable)
                ):
                    setting = replace(setting, mode="force")
                apply(tree, setting)
                shaper = setting if setting.path[0] == "sizes" and not is_param else shaper
            setting = shaper  # type: ignore[assignment]
            notes = expand_sizes(tree, self.catalog, shaper.folder if shaper else Path.cwd())
            self.notes |= dict.fromkeys(notes)
        except BadKey as error:
            raise _located(error, setting) from None
        return tree

    def route(
        self, setting: Setting, choices: dict[str, str | None], own_workload: bool
    ) -> list[Setting]:
        """Enter a group's option in `choices`. Return the settings that change values."""
        if setting.where and (self.saved or (own_workload and setting.path[0] == "workload")):
            path = ("iterations", "policy") if setting.key == "iterations" else setting.path
            return [replace(setting, path=path, mode="force")]
        if not (setting.is_choice or self.catalog.has_group(setting.key)):
            return [setting]
        group = setting.key
        if group == "device" and str(setting.value) not in self.catalog.options(group):
            return [replace(setting, value=check_device(str(setting.value)))]
        option = choices[group] = choose(group, setting.value, self.catalog.options(group))
        # These two are plain values too, which must win over a file's and a workload's.
        if group not in ("precision", "device"):
            return []
        value = self.catalog.compose({"workload": None, group: option})[group]
        return [replace(setting, value=value)]


def _precedence(setting: Setting) -> tuple[bool, bool]:
    """A file, then the command line. In each, shapes go first: they reset the rest of `sizes`."""
    return not setting.where, setting.key not in SHAPE_KEYS


def _located(error: BadKey, setting: Setting | None) -> BadInput:
    return BadInput(f"{setting.where}: {error}" if setting and setting.where else str(error))
