"""Serves Hydra a folder of config groups, read like a file that is given with --from."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import OmegaConf

from runner.config.sizes import SIZES_KEYS
from runner.config.yaml_reader import read_option, read_text

SUFFIXES = (".yaml", ".yml")


class GroupFolder(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "runner"

    def file(self, name: str) -> Path | None:
        named = [name] if name.endswith(SUFFIXES) else [name + suffix for suffix in SUFFIXES]
        # The runner's own root config can't be replaced, and a user's may have that name.
        if name.removesuffix(".yaml") == "config" and self.provider != "main":
            return None
        return next((file for file in map(Path(self.path).joinpath, named) if file.is_file()), None)

    def load_config(self, config_path: str) -> ConfigResult:
        if not (file := self.file(config_path)):
            raise ConfigLoadError(f"There is no {config_path} in {self.path}")
        header = self._get_header_dict(read_text(file))
        package = header["package"] or config_path.rpartition("/")[0].replace("/", ".")
        tree = read_option(file, package.removeprefix("_global_").lstrip("."))
        if isinstance(tree, dict):
            if header["package"] == "_global_" and "sizes" in tree:
                tree["sizes"] = _spelled_out(tree["sizes"])
            elif not header["package"] and config_path.startswith("sizes/") and "shapes" in tree:
                tree = _spelled_out(tree)
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(tree), header)

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self.file(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        entries = [*Path(self.path, config_path).iterdir()]
        groups = [entry.name for entry in entries if entry.is_dir()]
        configs = [entry.stem for entry in entries if entry.suffix in SUFFIXES]
        wanted = {ObjectType.GROUP: groups, ObjectType.CONFIG: configs, None: groups + configs}
        return sorted(set(wanted[results_filter]))


def _spelled_out(sizes: Any) -> Any:
    """Shapes of one's own also replace those that an earlier preset has for a CPU."""
    if not isinstance(sizes, dict) or not set(sizes) & set(SIZES_KEYS):
        sizes = {"shapes": [sizes] if isinstance(sizes, dict) else sizes}
    return {"cpu_shapes": None, **sizes} if "shapes" in sizes else sizes
