"""Loads the functions and classes that a config names."""

from __future__ import annotations

import ast
import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.config.catalog import builtin_targets
from runner.config.errors import first_line, unknown
from runner.execute.provenance.headers import INSTALLED
from runner.files import HOME
from runner.importing import import_as
from runner.workload import BadInput, Implementation

_BUILTINS = "runner_workloads"


def load_object(reference: str) -> tuple[Any, Path | None]:
    """What `module:name`, `file.py:name` or `module.name` refers to, and the file it is in."""
    location, _, name = reference.rpartition(":" if ":" in reference else ".")
    if location.endswith(".py") and not Path(location).is_file():
        raise BadInput(no_file(reference, location))
    try:
        load = _import_file if location.endswith(".py") else importlib.import_module
        module = _import_builtin(location) if reference in builtin_targets() else load(location)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        for frame in traceback.extract_tb(error.__traceback__):
            cause += f" (line {frame.lineno})" if frame.filename == location else ""
        raise BadInput(f"Can't import {location}: {cause}") from error
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [name for name in vars(module) if not name.startswith("_")]
        raise BadInput(f"{location}: {unknown('name', name, public)[:300]}") from None
    if not (callable(found) or isinstance(found, Implementation)):
        raise BadInput(f"{reference} is not a function or a class.")
    file = getattr(module, "__file__", None)
    return found, Path(file) if file else None


def no_file(reference: str, location: str) -> str:
    return (
        f"Can't load {reference}: there is no file {location}. Name its new place, or for a saved "
        "run, use its own copy: reproduce RUN --snapshot."
    )


def _import_builtin(location: str) -> ModuleType:
    """Under a name of its own, which leaves `workloads` free for a package of the user's."""
    import_as(_BUILTINS, HOME / "workloads" / "__init__.py")
    return importlib.import_module(location.replace("workloads", _BUILTINS, 1))


@cache
def _import_file(location: str) -> ModuleType:
    path, root = Path(location), _root_of(Path(location))
    # As for a script, the code beside the file comes before any other of the same name.
    sys.path.insert(0, str(root))
    sys.path.append(str(path.parent))
    # Its own name allows relative imports, pickling and compile caches, unless another has it.
    parts = path.relative_to(root).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")
    if "." not in "".join(parts) and _is_importable_as(name, path):
        return importlib.import_module(name)
    return import_as(f"user_{hashlib.sha256(location.encode()).hexdigest()[:12]}", path)


def _is_importable_as(name: str, path: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return spec is not None and spec.origin == str(path)


@cache
def _root_of(file: Path) -> Path:
    """The folder from which the file's own project is imported."""
    root = file.parent
    while (root / "__init__.py").exists():
        root = root.parent
    if root == file.parent:  # A package needs no __init__.py, and then only imports show it.
        for package in file.parents[:-1]:
            if any(package in other.parents for other in _imported_files(file, package.parent)):
                return package.parent
    return root


def refuse_shared_names(references: Iterable[str]) -> None:
    """A process has one module per name, so the second would silently get the first one's."""
    owners: dict[Path, tuple[Path, bytes]] = {}
    for entry in (Path(reference.rpartition(":")[0]) for reference in references):
        if entry.suffix != ".py" or not entry.is_file():
            continue
        root, found, pending = _root_of(entry), {entry}, [entry]
        while pending and not INSTALLED.search(str(entry)):
            new = {file for file in _imported_files(pending.pop(), root) if file not in found}
            new = {file for file in new if not file.is_relative_to(HOME / "runner")}
            found, pending = found | new, [*pending, *new]
        for file in sorted(found - {entry}):
            name, content = file.relative_to(root), file.read_bytes()
            owner, first_content = owners.setdefault(name, (entry, content))
            if content != first_content:
                raise BadInput(
                    f"{owner} and {entry} each import their own {name}, and one process can't "
                    "hold both. Rename one, or run them apart and use compare."
                )


def _imported_files(file: Path, root: Path) -> Iterator[Path]:
    for node in _imports(file):
        if isinstance(node, ast.Import):
            modules = [root.joinpath(*alias.name.split(".")) for alias in node.names]
        else:
            start = file.parents[node.level - 1] if node.level else root
            parent = start.joinpath(*(node.module or "").split("."))
            modules = [parent, *(parent / alias.name for alias in node.names)]
        for module in modules:
            candidates = (module.with_suffix(".py"), module / "__init__.py")
            yield from (path for path in candidates if path.is_file() and root in path.parents)


@cache
def _imports(file: Path) -> list[ast.Import | ast.ImportFrom]:
    try:
        tree = ast.parse(file.read_bytes() if file.suffix == ".py" else "")
    except (SyntaxError, ValueError):  # Importing the file will say where.
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
