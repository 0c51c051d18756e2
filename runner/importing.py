"""Imports a file by its path. All code that a config or a problem set names comes through here."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

#: By package, the neighbours that its files have imported under their plain names.
_neighbours: dict[str, dict[str, ModuleType]] = defaultdict(dict)


def import_as(name: str, file: Path, given: Mapping[str, Any] | None = None) -> ModuleType:
    """Once for each name. The file starts with the names in `given`."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        vars(module).update(given or {})
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def import_file(file: Path, root: Path, given: Mapping[str, Any] | None = None) -> ModuleType:
    """As part of a package of `root`'s own, so that files elsewhere may have the same names."""
    package = f"folder_{hashlib.sha256(bytes(root)).hexdigest()[:12]}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(root)]
    parts = file.relative_to(root).with_suffix("").parts
    name = ".".join([package, *(part.replace(".", "·") for part in parts)])
    if name in sys.modules:
        return sys.modules[name]
    with _own_neighbours(root, package):
        return import_as(name, file, given)


@dataclass
class _Finder:
    """Unlike an entry in sys.path, it doesn't let a solution's `triton.py` hide the library."""

    root: Path
    names: set[str]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.root)]) if name in self.names else None


@contextmanager
def _own_neighbours(root: Path, package: str) -> Iterator[None]:
    """Let `import kernel` find the one in `root`, whoever else has a module of that name."""
    names = {entry.stem for entry in root.iterdir() if entry.suffix == ".py" or entry.is_dir()}

    def take() -> dict[str, ModuleType]:
        found = [name for name in sys.modules if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in found}

    names -= {name for name in names if _is_library(name, root)}
    others = take()
    sys.modules.update(_neighbours[package])
    sys.meta_path.insert(0, finder := _Finder(root, names))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _neighbours[package] = take()
        for name, module in _neighbours[package].items():
            # torch.compile finds a function's module again by this name.
            module.__name__ = f"{package}_{name}"
            sys.modules[module.__name__] = module
        sys.modules.update(others)


def _is_library(name: str, root: Path) -> bool:
    if name in sys.stdlib_module_names or name == "runner":
        return True
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    except ValueError:
        return False
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(
        {"site-packages", "dist-packages"} & set(place.parts) and not place.is_relative_to(root)
        for place in map(Path, places)
    )
