"""A config file from any path: the short form that a person types, or a saved config.yaml."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import yaml
from msgspec import to_builtins

from runner.config.overrides import axis_of, hydra_axis
from runner.config.schema import Config
from runner.config.settings import Axis, Setting
from runner.config.sizes import MAX_CASES, too_many_cases
from runner.config.trust import check_setting, needs_trust, remember_own
from runner.config.yaml_reader import Section, read_yaml
from runner.files import repository_of
from runner.secrets import map_texts, reference
from runner.store import migrate
from runner.store.migrate import FORMAT
from runner.workload import BadInput


@dataclass
class ConfigFile:
    #: A saved config is complete, so nothing in conf/ may show through it.
    saved: bool = False
    settings: list[Setting] = field(default_factory=list)
    axes: list[Axis] = field(default_factory=list)
    hydra_overrides: list[str] = field(default_factory=list)
    #: The top of the repository that it is in, or else its folder. A saved config names its own.
    checkout: str = ""


def read_config_file(path: Path, trusted: bool) -> ConfigFile:
    document = read_yaml(path)
    reader = _Reader(path, trusted)
    shared = ConfigFile(saved="format" in document)
    if shared.saved:
        migrate.config(document)
    elif trusted:
        shared.checkout = str(repository_of(path.resolve()) or path.resolve().parent)
    hydra_sweep = reader.take_hydra_sweep(document)
    for key, value, where in reader.entries(document):
        if key == "format":
            _check_format(value, where)
        elif key == "sweep":
            shared.axes = reader.axes(value, where)
        elif key == "defaults":
            shared.settings += reader.defaults(value, where)
        elif not key.startswith("x-"):  # As in Compose files, these only hold anchors.
            shared.settings += reader.settings(key, value, where)
    shared.axes += hydra_sweep
    _check_no_repeats([*shared.settings, *(axis.steps[0][1][0] for axis in shared.axes)])
    for setting in [s for s in shared.settings if re.match(r"hydra[./]", s.key)]:
        shared.settings.remove(setting)
        prefix = "++" if setting.path[0] == "hydra" else ""
        shared.hydra_overrides.append(f"{prefix}{setting.key}={json.dumps(setting.value)}")
    return shared


def saved_text(config: Config) -> str:
    """The contents of a job's config.yaml."""
    tree = asdict(config)
    del tree["out"], tree["sweep"], tree["parallel"], tree["secrets"]
    for section, key in (
        (tree["sizes"], "counts"),
        (tree["sizes"], "counts_by_tokens"),
        (tree, "checkout"),
    ):
        if not section[key]:
            del section[key]
    saved = {"format": FORMAT, **map_texts(partial(_escaped, config.secrets), tree)}
    text = yaml.dump(saved, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    if needs_trust(saved):
        remember_own(text.encode())
    return text


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML leaves 1e3 and 0512 bare, which our reader would take for numbers.
        numeric = re.fullmatch(r"[-+.\d_eE]+|true|false|null", text, re.IGNORECASE)
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, "'" if numeric and text.isprintable() else None
        )


_Dumper.add_representer(str, _Dumper.represent_text)


def _escaped(secrets: Collection[str], text: str) -> str:
    """Keep resolved text from being interpolated when it is read again, but for credentials."""

    def escape(match: re.Match[str]) -> str:
        is_secret = text.startswith(tuple(map(reference, secrets)), match.end(1))
        return match[1] * 2 + ("${" if is_secret else "\\${")

    return re.sub(r"(\\*)\$\{", escape, text)


def _check_format(version: Any, where: str) -> None:
    if not re.fullmatch(r"\d{1,9}", str(version)):
        raise BadInput(f"{where}: 'format' marks a saved config. Remove it, and pass --format.")
    if not 1 <= int(version) <= FORMAT:
        raise BadInput(
            f"{where}: Saved in format {version}, and this release reads {FORMAT}. Upgrade runner."
        )


def _check_no_repeats(settings: list[Setting]) -> None:
    seen: dict[tuple[str, ...], Setting] = {}
    for setting in settings:
        is_shapes = setting.key == "sizes" and not setting.is_choice
        first = seen.setdefault(("sizes", "shapes") if is_shapes else setting.path, setting)
        if first is not setting:
            raise BadInput(f"{setting.where}: '{setting.key}' is also set at {first.where}.")


@dataclass
class _Reader:
    path: Path
    trusted: bool

    @cached_property
    def folder(self) -> Path:
        return self.path.absolute().parent

    def entries(self, section: Section) -> Iterator[tuple[str, Any, str]]:
        for key, value in section.items():
            yield key, value, f"{self.path}:{section.lines[key]}"

    def settings(self, key: str, value: Any, where: str) -> list[Setting]:
        settings = list(self.flatten(tuple(key.split(".")), value, where))
        for setting in settings:
            check_setting(setting.path, setting.value, setting.where, self.trusted)
        return settings

    def flatten(self, path: tuple[str, ...], value: Any, where: str) -> Iterator[Setting]:
        if isinstance(value, Section) and (value or path[0] == "hydra"):
            for name, child, child_where in self.entries(value):
                yield from self.flatten((*path, name), child, child_where)
            return
        setting = Setting(path, to_builtins(value), "file", where, self.folder, self.trusted)
        if len(path) == 1 and value is None:
            raise BadInput(f"{where}: '{setting.key}' has no value. Give it one, or remove it.")
        if setting.is_choice and (isinstance(value, list) or "," in str(value)):
            raise BadInput(
                f"{where}: '{setting.key}' takes one value. List several under 'sweep:'."
            )
        if path == ("iterations", "policy"):  # Picks the option, as `iterations: fixed` does.
            setting = replace(setting, path=("iterations",))
        yield setting

    def axes(self, sweep: Any, where: str) -> list[Axis]:
        if not isinstance(sweep, Section):
            raise BadInput(f"{where}: 'sweep' must map keys to lists of values.")
        swept, jobs = [], 1
        for key, values, key_where in self.entries(sweep):
            try:
                axis = axis_of(key, values)
                if (jobs := jobs * len(axis.steps)) > MAX_CASES:
                    raise too_many_cases(key)
            except BadInput as error:
                raise BadInput(f"{key_where}: {error}") from None
            swept.append((axis, key_where))
        return [self.as_in_file(axis, key_where) for axis, key_where in swept]

    def as_in_file(self, axis: Axis, where: str) -> Axis:
        values = (value for value, _ in axis.steps)
        return replace(
            axis, steps=[(to_builtins(v), self.settings(axis.key, v, where)) for v in values]
        )

    def take_hydra_sweep(self, document: Section) -> list[Axis]:
        """`hydra.sweeper.params` is a `sweep` whose values are in the command line's grammar."""
        section, names = document, ["hydra", "sweeper", "params"]
        while names[1:] and ".".join(names) not in section:
            section = section.get(names.pop(0))  # type: ignore[assignment]
            if not isinstance(section, Section):
                return []
        params = section.pop(".".join(names), None)
        entries = self.entries(params) if isinstance(params, Section) else ()
        return [
            self.as_in_file(hydra_axis(key, to_builtins(v)), where) for key, v, where in entries
        ]

    def defaults(self, entries: Any, where: str) -> Iterator[Setting]:
        """Group choices written as in a Hydra experiment file."""
        for entry in entries if isinstance(entries, list) else [entries]:
            if entry in ("_self_", "config"):
                continue
            if not isinstance(entry, Section):
                raise BadInput(f"{where}: Each entry of 'defaults' must be 'GROUP: OPTION'.")
            for key, option, entry_where in self.entries(entry):
                group = re.sub(r"^(override\s+)?/?", "", key)
                yield from self.settings(group, option, entry_where)
