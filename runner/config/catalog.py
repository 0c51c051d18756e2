"""The config groups in conf/, composed by Hydra."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

from hydra import __version__, version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.errors import first_line
from runner.config.group_folder import GroupFolder
from runner.config.hydra_internals import ConfigLoaderImpl, create_config_search_path
from runner.config.schema import Config
from runner.config.settings import GROUPS
from runner.config.yaml_reader import read_yaml
from runner.workload import BadInput

_PACKAGE = Path(__file__).parent.parent
# A wheel holds conf/ inside the package; a checkout has it beside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_BUILT_IN = SearchPathQuery(provider="main")


def register_schema() -> None:
    if __version__.startswith("1.3."):  # Later releases have no such choice, and warn of it.
        version.setbase("1.3")
    setup_globals()
    ConfigStore.instance().repo.pop("schema.yaml", None)
    ConfigStore.instance().store(name="schema", node=asdict(Config()))
    Plugins.instance().register(GroupFolder)


@cache
def builtin_targets() -> set[str]:
    files = (CONF / "workload").glob("*.yaml")
    return {read_yaml(file)["workload"]["_target_"] for file in files}


class Catalog:
    """The built-in groups, and the user's own from `--config-dir`."""

    def __init__(self, config_dir: Path | None = None, hydra_overrides: Sequence[str] = ()) -> None:
        register_schema()
        self.search_path = create_config_search_path(f"runner://{CONF}")
        if config_dir is not None:
            if not config_dir.is_dir():
                raise BadInput(f"--config-dir {config_dir} is not a folder.")
            self._search_also("command-line", f"file://{config_dir.resolve()}")
        self.loader = ConfigLoaderImpl(self.search_path)
        self.hydra_overrides = list(hydra_overrides)
        self._options: dict[str, list[str]] = {}
        self._composed: dict[tuple[str, ...], dict[str, Any]] = {}
        if self.hydra_overrides:
            # Hydra adds these paths only while it composes, so `options` wouldn't see them.
            for path in self.load([]).hydra.searchpath:
                self._search_also("hydra.searchpath", path)
            self.loader = ConfigLoaderImpl(self.search_path)

    def _search_also(self, provider: str, path: str) -> None:
        """Before the built-in options, so that a user's own always wins."""
        self.search_path.prepend(provider, path.replace("file://", "runner://"), _BUILT_IN)

    def options(self, group: str) -> list[str]:
        if group not in self._options:
            self._options[group] = self.loader.get_group_options(group)
        return self._options[group]

    def has_group(self, name: str) -> bool:
        """For a group of the user's own."""
        is_own = name not in GROUPS and name.partition("/")[0] in self.own_groups
        return is_own and bool(self.options(name))

    @cached_property
    def own_groups(self) -> list[str]:
        return self.loader.get_group_options("", ObjectType.GROUP)

    def preset(self, name: str) -> dict[str, Any]:
        return self.compose({"workload": None, "sizes": name})["sizes"]

    def load(self, overrides: Sequence[str]) -> DictConfig:
        with _as_bad_input():
            everything = [*self.hydra_overrides, *overrides]
            return self.loader.load_configuration("config", everything, RunMode.RUN)

    def load_choices(self, overrides: Sequence[str]) -> DictConfig:
        """Hydra wants a + before a group of the user's, unless another file has chosen from it."""
        is_own = {text: self.has_group(text.partition("=")[0]) for text in overrides}
        applied = [text for text in overrides if not is_own[text]]
        for text in filter(is_own.get, overrides):
            with _as_bad_input():
                everything = [*self.hydra_overrides, *applied]
                chosen = self.loader.compute_defaults_list("config", everything, RunMode.RUN)
            is_chosen = text.partition("=")[0] in chosen.overrides.known_choices
            applied.append(text if is_chosen else f"+{text}")
        return self.load(applied)

    def compose(self, choices: Mapping[str, str | None]) -> dict[str, Any]:
        """The config for these options, unresolved. A choice of None leaves its group out.

        Of Hydra's own settings, it holds the sweep and whether it is a multirun.
        """
        overrides = tuple(
            f"~{group}" if option is None else f"{group}='{option}'"
            for group, option in sorted(choices.items())
        )
        if overrides not in self._composed:
            tree = cast(dict[str, Any], OmegaConf.to_container(self.load_choices(overrides)))
            hydra = tree.pop("hydra")
            is_multirun = str(getattr(hydra["mode"], "name", hydra["mode"])) == "MULTIRUN"
            tree["hydra"] = {
                "multirun": is_multirun,
                "params": hydra["sweeper"].get("params") or {},
            }
            self._composed[overrides] = tree
        return copy.deepcopy(self._composed[overrides])


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        message = first_line(error)
        if "submitit" in message:
            message += ". Install the launcher with: pip install hydra-submitit-launcher"
        raise BadInput(message) from None
