"""Finds what a worker has really imported: the user's own files, and installed packages."""

from __future__ import annotations

import os
import re
import runpy
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from runner.execute.provenance.headers import (
    INSTALLED,
    is_library,
    kernel_sources,
    prefer_saved_headers,
)
from runner.files import HOME, cache_root
from runner.store.snapshot import SNAPSHOT_VARIABLE, Imports, SourceFile, digest, read_imports

_NOT_OWN = (f"{sysconfig.get_path('stdlib')}/", f"{HOME}/runner/")
#: The project's own code that is measured, unlike the code that measures.
_BUILTIN = (f"{HOME}/workloads/", f"{HOME}/runner/kernels/")
#: What torch and Triton write, and then import.
_GENERATED = re.compile(r"^torch\.|^_remote_module_|/torchinductor[^/]*/|/\.triton/")
#: The module names of Python files that have run, by file. sys.modules lacks those loaded by path.
_LOADED: dict[str, str] = {}


class ImportWatch:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.found = Imports()

    def named(self, files: Iterable[Path]) -> Imports:
        """Add files of code that aren't imported."""
        for path in files:
            self.add(path, path.name)
        return self.found

    def look(self) -> Imports:
        """All that is known by now."""
        _watch_loaders()
        for name in sys.modules.keys() - self.modules:
            self.modules.add(name)
            # Not getattr, which makes a lazy module import all that it offers.
            file = None
            with suppress(AttributeError, KeyError):
                file = object.__getattribute__(sys.modules[name], "__dict__").get("__file__")
            if isinstance(file, str):
                self.add_module(name, file)
        while _LOADED:
            file, name = _LOADED.popitem()
            self.add_module(name, file, by_path=True)
        return self.found

    def add_module(self, name: str, file: str, by_path: bool = False) -> None:
        if _GENERATED.search(name) or _GENERATED.search(file):
            return
        if file.startswith(_BUILTIN):
            self.add_builtin(Path(file))
        elif (versions := _packages_of(file)) is not None:
            self.found.packages |= versions
        elif not file.startswith(_NOT_OWN):
            path = Path(os.path.abspath(file))
            depth = name.count(".") + 1 + (path.stem == "__init__")
            self.add(path, "/".join(path.parts[1:][-depth:]), by_path)

    def add_builtin(self, path: Path) -> None:
        name = os.path.relpath(path, HOME)
        if name not in self.found.builtin and os.path.abspath(path).startswith(_BUILTIN):
            self.found.builtin[name] = digest(content := path.read_bytes())
            for other in kernel_sources(path, content):
                self.add_builtin(other)

    def add(self, path: Path, name: str, by_path: bool = False) -> None:
        path = Path(os.path.abspath(path))
        if str(path) in self.found.files or not path.is_file() or _is_cached(path):
            return
        content, is_text = path.read_bytes(), path.suffix not in (".so", ".pyc")
        self.found.files[str(path)] = SourceFile(
            name, digest(content), len(content), is_text and not is_library(path), by_path=by_path
        )
        for other in kernel_sources(path, content) if is_text else ():
            self.add(other, other.name)


WATCH = ImportWatch()


@cache
def _watch_loaders() -> None:
    """Not an audit hook, which would also run inside the calls that are timed."""
    get_code, run_path = SourceFileLoader.get_code, runpy.run_path

    def watched_get_code(self: SourceFileLoader, fullname: str) -> Any:
        _LOADED[os.path.abspath(self.path)] = fullname or ""
        return get_code(self, fullname)

    def watched_run_path(path_name: str, *args: Any, **kwargs: Any) -> Any:
        _LOADED[os.path.abspath(path_name)] = ""
        return run_path(path_name, *args, **kwargs)

    SourceFileLoader.get_code = watched_get_code  # type: ignore[method-assign, assignment]
    runpy.run_path = watched_run_path


def _is_cached(path: Path) -> bool:
    """Whether it was made from something else that is recorded, as a built extension is."""
    cache, tritons = cache_root(), os.environ.get("TRITON_CACHE_DIR")
    if tritons and path.suffix == ".so" and path.is_relative_to(os.path.abspath(tritons)):
        return True
    return path.is_relative_to(cache) and not path.is_relative_to(cache / "snapshots")


def _packages_of(file: str) -> dict[str, str] | None:
    """The versions behind a module, or None if it isn't installed."""
    if installed := INSTALLED.search(file):
        return _installed_in(file[: installed.start(1)]).get(installed[1], {})
    # Any other folder holds only the packages that it lists, as `pip install --target` leaves it.
    for folder in (f"{os.path.abspath(entry)}/" for entry in sys.path):
        if file.startswith(folder):
            top = re.split(r"[/.]", file.removeprefix(folder))[0]
            if versions := _installed_in(folder).get(top):
                return versions
    return None


@cache
def _installed_in(folder: str) -> dict[str, dict[str, str]]:
    """Versions by top-level module. importlib.metadata's own map takes seconds to make."""
    found: dict[str, dict[str, str]] = {}
    for info in Path(folder).glob("*-*.dist-info"):
        name, version = info.stem.split("-", 1)
        with suppress(OSError):
            for top in set(
                re.findall(rb"^(\w+)[/.]", (info / "RECORD").read_bytes(), re.MULTILINE)
            ):
                found.setdefault(top.decode(), {})[name.replace("_", "-")] = version
    return found


class _SnapshotFinder:
    """Comes before every other place that a module of the same name may be in today."""

    def __init__(self, folder: Path, imports: Imports) -> None:
        self.roots: dict[str, list[str]] = {}
        for path, file in imports.files.items():
            if path.endswith(".py") and not file.by_path:
                top = file.name.split("/")[0].removesuffix(".py")
                self.roots.setdefault(top, []).append(f"{folder}{path.removesuffix(file.name)}")

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self.roots[name]) if name in self.roots else None


@cache
def prefer_snapshot() -> None:
    if (folder := os.environ.get(SNAPSHOT_VARIABLE)) and (imports := read_imports(Path(folder))):
        sys.meta_path.insert(0, _SnapshotFinder(Path(folder), imports))
        prefer_saved_headers(folder)
