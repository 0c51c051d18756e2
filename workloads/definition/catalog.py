"""Finds definitions and their shapes, in either suite's layout of folders."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from runner import BadInput

from ..common.problem_files import in_order
from .axes import resolve_axes, shape_of
from .formats import Definition, Line, decode, read, read_bytes

MAX_CASES = 100_000
MAX_ENTRIES = 200_000


@dataclass(frozen=True)
class Entry:
    """A definition at one of its shapes."""

    name: str
    file: Path
    definition: Definition
    line: Line
    #: `flashinfer` or `sol`, by the form of the line.
    suite: str
    axes: dict[str, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.axes[k] for k, axis in self.definition.axes.items() if axis.type == "var")


class _Trace(msgspec.Struct):
    """FlashInfer-Bench wraps each line in one of these."""

    workload: Line | None = None


def read_entries(path: Path) -> tuple[list[Entry], dict[str, str]]:
    """Also why each of a folder's definitions can't be read, by a name for its rows."""
    files = _definition_files(path)
    entries: list[Entry] = []
    unreadable = {}
    owners: dict[str, Path] = {}
    for file in files:
        try:
            definition = read(file, Definition)
            if (owner := owners.setdefault(definition.name, file)) != file:
                raise BadInput(f"{owner} has the name '{definition.name}' too. Rename one.")
            entries += _entries_of(file, definition)
        except BadInput as error:
            if len(files) == 1:
                raise
            unreadable[file.relative_to(path).as_posix()] = str(error)
        if len(entries) > MAX_CASES:
            raise BadInput(f"{path} has over {MAX_CASES:,} shapes. Name a part of it.")
    return entries, unreadable


def json_files(folder: Path) -> list[Path]:
    found, seen = [], 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.endswith(".json")]
        if (seen := seen + len(folders) + len(names)) > MAX_ENTRIES:
            raise BadInput(f"{folder} holds over {MAX_ENTRIES:,} files. Name a part of it.")
    return sorted(found)


def _definition_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    everything = json_files(path / "definitions" if (path / "definitions").is_dir() else path)
    files = [file for file in everything if file.name == "definition.json"]
    files = files or [file for file in everything if "definitions" in file.parts]
    if not files:
        raise BadInput(
            f"workload.path: {path} has no definition.json and no folder `definitions`. "
            "Name the definition's file."
        )
    return in_order(files, path)


def _shapes_file(file: Path) -> Path:
    places = [file.with_suffix(".jsonl"), file.with_name("workload.jsonl")]
    for folder in (folder for folder in file.parents if folder.name == "definitions"):
        places.append(folder.parent / "workloads" / file.relative_to(folder).with_suffix(".jsonl"))
    for place in places:
        if place.is_file():
            return place
    raise BadInput(f"{file} has no shapes. List them in {places[-1]}.")


def _entries_of(file: Path, definition: Definition) -> list[Entry]:
    shapes_file = _shapes_file(file)
    lines = read_bytes(shapes_file).splitlines()
    if len(lines) > MAX_CASES:
        raise BadInput(f"{shapes_file} has over {MAX_CASES:,} lines. Split it.")
    entries = {}
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        place = f"{shapes_file}, line {number}"
        wrapped = decode(text, _Trace, place).workload
        line = wrapped or decode(text, Line, place)
        try:
            axes = resolve_axes(definition, line.axes)
            for spec in (*definition.inputs.values(), *definition.outputs.values()):
                shape_of(spec, axes)
            if strangers := sorted(line.inputs.keys() - definition.inputs.keys()):
                known = ", ".join(definition.inputs)
                raise BadInput(f"'{strangers[0]}' is not among the inputs: {known}.")
        except BadInput as error:
            raise BadInput(f"{place}: {error}") from None
        suite = "flashinfer" if wrapped else "sol"
        entries[number] = Entry(definition.name, file, definition, line, suite, axes)
    if not entries:
        raise BadInput(f"{shapes_file} is empty. Give it a line for each shape.")
    counts = Counter(entry.shape for entry in entries.values())
    return [
        replace(entry, name=f"{entry.name}:{number}") if counts[entry.shape] > 1 else entry
        for number, entry in entries.items()
    ]
