"""Serves Hydra a user's config folder, in the forms that a file given with --from may have too."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import OmegaConf

from runner.config.sizes import SIZES_KEYS
from runner.config.yaml_reader import read_option, read_text

SUFFIXES = (".yaml", ".yml")
#: Of the groups that have gained built-in options, those that they had in the first release.
FIRST_OPTIONS = {
    "workload": (
        "diffusion",
        "dit_engine",
        "fp8_gemm",
        "gemm",
        "memory_copy",
        "nvfp4_pack",
        "peak",
    ),
    "sizes": (
        *("activations", "gibibyte", "images", "lengths", "llm", "peak", "rect", "square"),
        "video_dit",
    ),
}


class UserGroups(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "runner"

    def file(self, name: str) -> Path | None:
        named = [name] if name.endswith(SUFFIXES) else [name + suffix for suffix in SUFFIXES]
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


class OwnOptions(UserGroups):
    """Is searched before the built-in options, so that a new one never replaces a user's own."""

    @staticmethod
    def scheme() -> str:
        return "runner-own"

    def file(self, name: str) -> Path | None:
        group, _, option = name.removesuffix(".yaml").partition("/")
        is_users = group in FIRST_OPTIONS and option not in FIRST_OPTIONS[group]
        return super().file(name) if is_users else None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return []


def _spelled_out(sizes: Any) -> Any:
    """Shapes of one's own also replace those that an earlier preset has for a CPU."""
    if not isinstance(sizes, dict) or not set(sizes) & set(SIZES_KEYS):
        sizes = {"shapes": [sizes] if isinstance(sizes, dict) else sizes}
    return {"cpu_shapes": None, **sizes} if "shapes" in sizes else sizes
