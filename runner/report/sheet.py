"""A table of ready text, and its terminal and Markdown forms."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.report.units import printable

WIDTH = 100
_GAP = 2
_STYLES = {
    **dict.fromkeys(("wrong", "error", "oom", "timeout", "crashed", "slower", "broken"), "red"),
    "skipped": "dim",
    "unclear": "yellow",
    "faster": "green",
    "fixed": "green",
}


@dataclass
class Column:
    heading: str
    cells: list[str]
    numeric: bool = True

    @cached_property
    def width(self) -> int:
        return max(map(cell_len, [self.heading, *self.cells])) + _GAP


@dataclass
class Sheet:
    title: str
    #: These tell the rows apart, so they are repeated if the table has to be split.
    keys: list[Column]
    values: list[Column]
    notes: list[str] = field(default_factory=list)
    #: False where the keys repeat, so that a wide table must wrap its cells instead.
    may_split: bool = True


def print_sheet(sheet: Sheet, console: Console) -> None:
    """Everything goes through Text, so that no label is read as markup."""
    width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    console.print(Text(printable(sheet.title), style="bold"), soft_wrap=False, width=width)
    for values in _fitting_parts(sheet, width) if sheet.may_split else [sheet.values]:
        columns = [*sheet.keys, *values]
        if not columns:
            continue
        console.print()
        if sum(column.width for column in columns) - _GAP <= width:
            console.print(_aligned(columns), soft_wrap=True)
        else:
            console.print(_wrapped(sheet.keys, values, width), width=width)
    if sheet.notes:
        console.print()
    for note in sheet.notes:
        console.print(Text(printable(note), style="dim"), width=width)


def _aligned(columns: list[Column]) -> Text:
    """A table that needs no wrapping. Rich's own takes a minute for 40,000 rows."""
    widths = [column.width - _GAP for column in columns]
    text = Text()

    def add_line(cells: Iterable[str], style: str = "") -> None:
        for column, width, cell in zip(columns, widths, map(printable, cells), strict=True):
            padding = " " * (width - cell_len(cell))
            padded = padding + cell if column.numeric else cell + padding
            text.append(
                padded + " " * _GAP * (column is not columns[-1]), style or _STYLES.get(cell)
            )

    add_line((column.heading for column in columns), "bold")
    text.append("\n" + "─" * (sum(widths) + _GAP * (len(widths) - 1)))
    for cells in zip(*(column.cells for column in columns), strict=True):
        text.append("\n")
        add_line(cells)
    return text


def _wrapped(keys: list[Column], values: list[Column], width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    columns = [*keys, *values]
    for column in columns:
        table.add_column(
            Text(printable(column.heading)),
            justify="right" if column.numeric else "left",
            no_wrap=column in values and column.width < width // 3,
            overflow="fold",
        )
    for cells in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*(Text(printable(cell), style=_STYLES.get(cell, "")) for cell in cells))
    return table


def _fitting_parts(sheet: Sheet, width: int) -> list[list[Column]]:
    room = max(width + _GAP - sum(column.width for column in sheet.keys), width // 2)
    parts: list[list[Column]] = [[]]
    for column in sheet.values:
        if parts[-1] and sum(each.width for each in [*parts[-1], column]) > room:
            parts.append([])
        parts[-1].append(column)
    return parts


def markdown(sheet: Sheet) -> str:
    columns = [*sheet.keys, *sheet.values]
    rows = [
        [_escape(column.heading) for column in columns],
        ["--:" if column.numeric else ":--" for column in columns],
        *zip(*([_escape(cell) for cell in column.cells] for column in columns), strict=True),
    ]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    notes = "\n".join(f"- {_escape(note)}" for note in sheet.notes)
    return "\n\n".join(filter(None, [f"**{_escape(sheet.title)}**", table, notes])) + "\n"


def _escape(text: str) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word starts no emphasis, and fp8\_gemm would be hard to read.
    return re.sub(r"[\\`*|\[\]~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
