"""Finds the C++ and CUDA files that a source file brings in, as a compiler would."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

#: Finds the top-level name of an installed package in a path.
INSTALLED = re.compile(r"/(?:site|dist)-packages/([^/.]+)")
_NAMED_SOURCE = re.compile(
    rb"""["']([\w./+\x80-\xff-]+\.(?:cuh?|[ch](?:pp|xx)?|cc|hh|in[cl]|[it]pp|ptx))["']"""
)
_INCLUDE = re.compile(rb'#[ \t]*include(?:_next)?[ \t]*(["<])([^">\n\0]{1,255})[">]')
#: A compiler's flag that names a header, or a folder of them.
_HEADER_FLAG = re.compile(r"(?<!\S)(-I|-iquote|-isystem|-include|--include-path)[=\s]*(\S+)")
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "CXXFLAGS", "NVCC_APPEND_FLAGS")


def kernel_sources(file: Path, content: bytes) -> Iterator[Path]:
    """The files that it includes, and the C++ and CUDA files that it names in quotes."""
    paths, included = [path for _, path in _header_paths()], set()
    if file.suffix in (".cu", ".cpp"):
        yield from filter(os.path.isfile, paths)
    for quote, raw in dict.fromkeys(_INCLUDE.findall(content)):
        name = os.fsdecode(raw)
        if quote == b'"' and os.path.isfile(file.parent / name):
            found = [file.parent / name]
        else:  # Every match, as the order of the search depends on the compiler.
            found = [folder / name for folder in paths if os.path.isfile(folder / name)]
        included |= {name} if found else set()
        # After a link, `..` is not the folder that the path's text suggests.
        yield from (p if os.path.isfile(os.path.abspath(p)) else p.resolve() for p in found)
    for name in dict.fromkeys(map(os.fsdecode, _NAMED_SOURCE.findall(content))):
        if name not in included:
            near = [file.parent / name, *(folder / name for folder in paths)]
            near += [*file.parent.glob(f"*/{Path(name).name}"), Path(name)]
            yield from [path for path in near if os.path.isfile(path)][:1]


def _header_paths() -> list[tuple[str, Path]]:
    """Where the environment sends the compiler for headers, each with its flag."""
    found = _HEADER_FLAG.findall(" ".join(os.environ.get(name, "") for name in _FLAG_VARIABLES))
    for flag, name in (("-I", "CPATH"), ("-isystem", "CPLUS_INCLUDE_PATH")):
        found += [(flag, path) for path in os.environ.get(name, "").split(os.pathsep) if path]
    return [(flag, Path(os.path.abspath(path.strip("'\"")))) for flag, path in found]


def is_library(path: Path) -> bool:
    """Its headers are hashed but not saved, as those of CUTLASS alone would fill a snapshot."""
    return path.suffix not in (".py", ".cu", ".cpp") and any(
        path.is_relative_to(folder) and (flag == "-isystem" or INSTALLED.search(str(folder)))
        for flag, folder in _header_paths()
    )


def prefer_saved_headers(folder: str) -> None:
    def saved(path: str) -> str:
        copy = folder + os.path.abspath(path.strip("'\""))
        return copy if path and os.path.exists(copy) else path

    def moved(flag: re.Match[str]) -> str:
        return flag[0] if flag[1] == "-isystem" else flag[0].removesuffix(flag[2]) + saved(flag[2])

    for name in os.environ.keys() & _FLAG_VARIABLES:
        os.environ[name] = _HEADER_FLAG.sub(moved, os.environ[name])
    if paths := os.environ.get("CPATH"):
        os.environ["CPATH"] = os.pathsep.join(map(saved, paths.split(os.pathsep)))
