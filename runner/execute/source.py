"""Imports the code that a config names, and fingerprints it."""

from __future__ import annotations

import ast
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.config.errors import first_line, unknown
from runner.workload import BadInput

_KERNEL_SOURCES = (".cu", ".cuh", ".h", ".cpp", ".ptx")


def load_object(reference: str) -> tuple[Any, Path | None]:
    """What `module:name`, `file.py:name` or `module.name` refers to, and the file it is in."""
    location, _, name = reference.rpartition(":" if ":" in reference else ".")
    if location.endswith(".py") and not Path(location).is_file():
        raise BadInput(f"Can't load {reference}: there is no file {location}.")
    try:
        load = _import_file if location.endswith(".py") else importlib.import_module
        module = load(location)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise BadInput(f"Can't import {location}: {cause}") from error
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [name for name in vars(module) if not name.startswith("_")]
        raise BadInput(f"{location}: {unknown('name', name, public)[:300]}") from None
    if not callable(found):
        raise BadInput(f"{reference} is not a function or a class.")
    file = getattr(module, "__file__", None)
    return found, Path(file) if file else None


@cache
def _import_file(location: str) -> ModuleType:
    path = Path(location)
    sys.path.append(str(path.parent))  # So that the file can import its neighbours.
    # Its own name is best for pickling and compile caches, unless another module has it.
    rival = sys.modules.get(path.stem) or importlib.util.find_spec(path.stem.replace(".", "_"))
    if location == (getattr(rival, "origin", None) or getattr(rival, "__file__", None)):
        return importlib.import_module(path.stem)
    name = f"user_{hashlib.sha256(location.encode()).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def fingerprint(files: Iterable[Path]) -> dict[str, Any]:
    """Hashes of these files, of the neighbours that they import, and of kernel sources beside."""
    hashes = {name: digest for file in files for name, digest in _hash_closure(file).items()}
    hashes = dict(sorted(hashes.items()))
    return {"hash": hashlib.sha256(repr(hashes).encode()).hexdigest(), "files": hashes}


@cache
def _hash_closure(entry: Path) -> dict[str, str]:
    root = entry.parent
    while (root / "__init__.py").exists():
        root = root.parent
    package = entry.relative_to(root).parts[0]
    # A library's version stands for its source, which would take seconds to read.
    is_library = "site-packages" in root.parts and package != "workloads"
    found, pending = {entry}, [] if is_library else [entry]
    while pending:
        file = pending.pop()
        in_scope = (
            other
            for other in _imported_files(file, root)
            if other.relative_to(root).parts[0] == package
            or not ("site-packages" in root.parts or other.is_relative_to(root / "runner"))
        )
        new = set(in_scope) - found
        pending += new
        found |= new | {f for f in file.parent.iterdir() if f.suffix in _KERNEL_SOURCES}
    return {
        file.relative_to(root).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()[:16]
        for file in found
    }


def _imported_files(file: Path, root: Path) -> Iterator[Path]:
    if file.suffix != ".py":
        return
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            modules = [root.joinpath(*alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = file.parents[node.level - 1] if node.level else root
            parent = start.joinpath(*(node.module or "").split("."))
            modules = [parent, *(parent / alias.name for alias in node.names)]
        else:
            continue
        for module in modules:
            candidates = (module.with_suffix(".py"), module / "__init__.py")
            yield from (path for path in candidates if path.is_file() and root in path.parents)
