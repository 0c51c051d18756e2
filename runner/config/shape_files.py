"""Reads shapes from a CSV file as spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from runner.config.yaml_reader import read_text
from runner.workload import BadInput

SUFFIXES = (".csv", ".tsv")
_COUNT, _TOKENS = "count", "tokens"
_TOTAL = re.compile(r"(grand |sub[ -]?)?(totals?|sums?) ?:?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?%?", re.IGNORECASE)
#: A column without a heading is among them.
_FOR_TEXT = re.compile(r"(note|comment|remark|name|layer|label|description)s?|")


class ShapeRow(NamedTuple):
    shape: list[int]
    times: int | None
    #: The count of tokens whose total it belongs to.
    tokens: int | None


class Sheet(NamedTuple):
    rows: list[ShapeRow]
    notes: list[str]


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read_shapes(path: Path, axes: Sequence[str]) -> Sheet:
    if not axes:
        raise BadInput(f"{path}: The workload names no axes to look for. Set workload.axes.")
    try:
        # Only the numbers matter, so a title in another encoding does no harm.
        header, lines, separator = _from_header_on(path, read_text(path, errors="replace"), axes)
    except csv.Error as error:
        raise BadInput(f"{path}: Not a CSV file: {error}.") from None
    columns = _columns(path, header, axes)
    filled = [line for line in lines if any(_cell(line, columns[axis]) for axis in axes)]
    for line in lines:
        _check_cells(path, line, len(header.cells), separator, len(axes))
        if not any(_cell(line, columns[axis]) for axis in axes):
            _check_empty(path, line, len(axes))
    if separator == ",":
        _check_separators(path, header, filled, max(columns.values()))
    found = []
    for line in filled:  # The others are empty, or totals.
        where = f"{path}:{line.number}"
        if labels := list(filter(_TOTAL.fullmatch, line.cells)):
            raise BadInput(
                f"{where}: The row '{labels[0]}' looks like a total. "
                "Remove it, or rename it if it is a shape."
            )
        numbers = {name: _whole(_cell(line, at), name, where) for name, at in columns.items()}
        tokens = None if _TOKENS in axes else numbers.get(_TOKENS)
        found.append(ShapeRow([numbers[axis] for axis in axes], numbers.get(_COUNT), tokens))
    if _ends_in_sums(found):
        raise BadInput(
            f"{path}:{filled[-1].number}: This row is the sum of those above, so it looks like a "
            "total. Remove it, or move it up if it is a shape."
        )
    if not (found := [row for row in found if row.times != 0]):
        raise BadInput(f"{path}: There are no shapes below the header.")
    unused = [name for at, name in enumerate(header.cells) if name and at not in columns.values()]
    notes = [f"{path.name}: These columns are not used: {', '.join(unused)}."] if unused else []
    return Sheet(found, notes)


def _cell(line: _Line, at: int) -> str:
    return line.cells[at] if at < len(line.cells) else ""


def _ends_in_sums(rows: Sequence[ShapeRow]) -> bool:
    """Cubes and single lengths, such as 1024, 2048 and 3072, add up by chance."""
    if len(rows) < 3 or len(set(rows[-1][0])) == 1:
        return False
    columns = zip(*([*shape, count or 0] for shape, count, _ in rows), strict=True)
    return all(sum(above) == last for *above, last in columns)


def _from_header_on(path: Path, text: str, axes: Sequence[str]) -> tuple[_Line, list[_Line], str]:
    """The header, the lines below it, and their separator."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        lines, number = [], 1
        for cells in reader:
            lines.append(_Line(number, [cell.strip() for cell in cells]))
            number = reader.line_num + 1
        for index, line in enumerate(lines):
            if {axis.casefold() for axis in axes} <= {cell.casefold() for cell in line.cells}:
                return line, lines[index + 1 :], separator
    raise BadInput(f"{path}: No row names the columns {', '.join(axes)}. Add that header.")


def _columns(path: Path, header: _Line, axes: Sequence[str]) -> dict[str, int]:
    names = [_COUNT if (name := cell.casefold()) == "counts" else name for cell in header.cells]
    wanted = list(axes)
    if _COUNT in names:
        wanted.append(_COUNT)
        if _TOKENS in names and _TOKENS not in map(str.casefold, axes):
            wanted.append(_TOKENS)
    if twice := [name for name in wanted if names.count(name.casefold()) > 1]:
        raise BadInput(f"{path}:{header.number}: Two columns are named {twice[0]}.")
    return {name: names.index(name.casefold()) for name in wanted}


def _check_empty(path: Path, line: _Line, axes: int) -> None:
    for cell in line.cells:
        parts = [part.strip(' "') for part in re.split(r"[,;\t|\n]", cell)]
        if len(parts) > 1 and sum(map(str.isdecimal, parts)) >= axes:
            raise BadInput(
                f"{path}:{line.number}: This row is all one cell. Close its quote, or give it the "
                "separator of the header."
            )


def _check_cells(path: Path, line: _Line, width: int, separator: str, axes: int) -> None:
    # A quoted note may have several lines, but none that is a row.
    for inner in (text for cell in line.cells for text in cell.split("\n")[1:]):
        parts = [part.strip(' "') for part in inner.split(separator)]
        if sum(map(str.isdecimal, parts)) >= axes:
            raise BadInput(
                f"{path}:{line.number}: A quote opens here and takes in the rows below. Close it."
            )
    if any(line.cells[width:]):
        raise BadInput(
            f"{path}:{line.number}: This row has more cells than the header. "
            "Write numbers without separators."
        )


def _check_separators(path: Path, header: _Line, lines: Sequence[_Line], last_used: int) -> None:
    """Refuse a number such as 4,096 whose second half has pushed the row into a spare column."""
    spare = [_cell(line, last_used + 1) for line in lines]
    is_for_text = bool(_FOR_TEXT.fullmatch(_cell(header, last_used + 1).casefold()))
    may_be_blank = is_for_text or not all(map(_NUMBER.fullmatch, spare))
    for line, extra in zip(lines, spare, strict=True):
        has_room = extra.isdecimal() and (may_be_blank or len(line.cells) > len(header.cells))
        for first, second in pairwise(line.cells[: last_used + 2]):
            is_split = re.fullmatch(r"[1-9]\d{0,2},\d{3}", f"{first},{second}")
            if is_split and (second[0] == "0" or has_room):
                raise BadInput(
                    f"{path}:{line.number}: {first},{second} may be one number, which would shift "
                    "this row's columns. Write numbers without separators, and remove the column "
                    "after the last one that is used."
                )


def _whole(text: str, name: str, where: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
        raise BadInput(f"{where}: {name} is '{text}', which is ambiguous. Write plain digits.")
    if re.fullmatch(r"[1-9]\d{0,2}([.,'\u2019\s]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    match = re.fullmatch(r"(\d{1,30})([.,]0+)?", text)
    if not match or not (int(match[1]) or name == _COUNT):
        raise BadInput(f"{where}: {name} is '{text}'. Write a positive whole number.")
    return int(match[1])
