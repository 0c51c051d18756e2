"""Replaces the presets, CSV files and grids among a job's sizes with their shapes."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.config.catalog import Catalog
from runner.config.errors import BadKey, unknown
from runner.config.shape_files import SUFFIXES, ShapeRow, Sheet, read_shapes
from runner.config.sizes import (
    MAX_CASES,
    SIZES_KEYS,
    format_shape,
    is_preset_name,
    split_sizes,
    too_many_cases,
)


def expand_sizes(tree: dict[str, Any], catalog: Catalog, folder: Path) -> list[str]:
    """Relative paths start at `folder`. Returns notes on how files were read."""
    sizes, axes = tree["sizes"], tree["workload"]["axes"]
    axes = list(map(str, axes)) if isinstance(axes, list) else []
    if not any(
        isinstance(e, dict) or is_shape_file(e) or is_preset_name(e)
        for e in _entries(sizes["shapes"])
    ):
        return []
    presets: dict[str, dict[str, Any]] = {}
    sheets: dict[Path, Sheet] = {}

    def shapes_of(
        section: dict[str, Any], key: str, within: tuple[str, ...] = ()
    ) -> Iterator[tuple[Any, int | None]]:
        entries = _entries(section["shapes"] if section[key] is None else section[key])
        counts = section["counts"] if within and key == "shapes" else []
        if counts and len(counts) != len(entries):
            raise BadKey("sizes", f"The preset {within[-1]} must hold a count per shape.")
        for entry, count in itertools.zip_longest(entries, counts):
            if isinstance(entry, dict):
                yield from ((shape, count) for shape in _grid(entry, axes))
            elif is_shape_file(entry):
                # A preset's file is where it is when that preset is chosen alone.
                start = Path.cwd() if within else folder
                path = start / os.path.expanduser(entry)
                sheets[path] = read_shapes(path, axes)
                yield from ((row.shape, row.times) for row in sheets[path].rows)
            elif is_preset_name(entry):
                if (name := _preset_named(entry, catalog)) in within:
                    raise BadKey("sizes", f"The preset {name} lists itself. Remove that entry.")
                presets[name] = catalog.preset(name)
                yield from shapes_of(presets[name], key, (*within, name))
            else:
                yield entry, count

    def listed(key: str) -> list[tuple[Any, int | None]]:
        found = list(itertools.islice(shapes_of(sizes, key), MAX_CASES + 1))
        if len(found) > MAX_CASES:
            raise too_many_cases("sizes")
        return found

    found = listed("shapes")
    sizes["params"] = _params_of(presets, has_shapes=bool(found)) | sizes["params"]
    if any(preset["cpu_shapes"] is not None for preset in presets.values()):
        sizes["cpu_shapes"] = [shape for shape, _ in listed("cpu_shapes")]
    sizes["shapes"] = [shape for shape, _ in found]
    sizes["counts"] = [count for _, count in found]
    rows = [row for sheet in sheets.values() for row in sheet.rows]
    sizes["counts_by_tokens"] = _counts_by_tokens(rows) if len(rows) == len(found) else {}
    return [note for sheet in sheets.values() for note in sheet.notes]


def _counts_by_tokens(rows: Sequence[ShapeRow]) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {}
    for shape, count, tokens in rows if all(row.tokens and row.times for row in rows) else ():
        own, size = counts.setdefault(str(tokens), {}), format_shape(shape)
        own[size] = own.get(size, 0) + (count or 0)
    return counts


def _entries(shapes: Any) -> list[Any]:
    return [shapes] if is_shape_file(shapes) else split_sizes(shapes)


def _preset_named(entry: str, catalog: Catalog) -> str:
    names = {name.lower(): name for name in catalog.options("sizes")}
    if entry.lower() not in names:
        raise BadKey("sizes", f"'{entry}' is not a size. {unknown('preset', entry, names)}")
    return names[entry.lower()]


def _params_of(presets: dict[str, dict[str, Any]], has_shapes: bool) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for name, preset in presets.items():
        advice = f"Give it a job of its own: sizes={name},OTHER -m."
        # A workload makes shapes from params only where it is given none.
        if has_shapes and not preset["shapes"]:
            cause = f"The preset {name} leaves the shapes to the workload, so others can't join it."
            raise BadKey("sizes", f"{cause} {advice}")
        for key, value in preset["params"].items():
            if params.setdefault(key, value) != value:
                raise BadKey(
                    "sizes", f"The preset {name} has another {key} than the rest. {advice}"
                )
    return params


def is_shape_file(value: Any) -> bool:
    return isinstance(value, str) and value.lower().endswith(SUFFIXES)


def _grid(lengths: dict[Any, Any], axes: Sequence[str]) -> Iterator[list[Any]]:
    by_axis = {str(name).lower(): split_sizes(values) for name, values in lengths.items()}
    for name in lengths:
        if str(name).lower() not in map(str.lower, axes):
            known = (f"sizes.{key}" for key in (*SIZES_KEYS, *axes))
            raise BadKey(f"sizes.{name}", unknown("key", f"sizes.{name}", known))
    if missing := [axis for axis in axes if not by_axis.get(axis.lower())]:
        raise BadKey("sizes", f"The grid of sizes has no {' and no '.join(missing)}. Add it.")
    if math.prod(map(len, by_axis.values())) > MAX_CASES:
        raise too_many_cases("sizes")
    return map(list, itertools.product(*(by_axis[axis.lower()] for axis in axes)))
