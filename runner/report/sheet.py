"""A table of ready text, and its terminal and Markdown forms."""

from __future__ import annotations

import io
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

#: For prose, where no terminal says how wide a line may be.
_PROSE_WIDTH = 100
_GAP = 2
_STYLES = {
    **dict.fromkeys(("wrong", "error", "oom", "timeout", "crashed", "slower", "broken"), "red"),
    "skipped": "dim",
    "unclear": "yellow",
    "unproven": "yellow",
    "faster": "green",
    "fixed": "green",
}


@dataclass(eq=False)
class Column:
    heading: str
    cells: list[str]
    numeric: bool = True
    #: Where room is short, the column with the highest number goes first. One with 0 stays.
    spare: int = 0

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
    #: Whether its cells are sentences or long names, which wrap.
    is_prose: bool = False


def print_sheet(sheet: Sheet, console: Console, width: int | None) -> None:
    """Without a width, a table is as wide as it needs to be. No label is read as markup."""
    prose_width = width or _PROSE_WIDTH
    room = prose_width if sheet.is_prose else width or _span([*sheet.keys, *sheet.values])
    values, notes = _fitting_columns(sheet, room), list(sheet.notes)
    if left_out := [column.heading for column in sheet.values if column not in values]:
        notes.append(f"No room for: {', '.join(left_out)}. Widen the window, or use --format csv.")
    console.print(Text(printable(sheet.title), style="bold"), width=prose_width)
    for part in [values] if sheet.is_prose else _fitting_parts(sheet.keys, values, room):
        if not (columns := [*sheet.keys, *part]):
            continue
        console.print()
        if _span(columns) <= room:
            console.print(_aligned(columns), soft_wrap=True)
        else:
            console.print(_wrapped(sheet.keys, part, room), width=room)
    if notes:
        console.print()
    for note in notes:
        console.print(Text(printable(note), style="dim"), width=prose_width)


def plain_text(sheet: Sheet) -> str:
    console = Console(file=(text := io.StringIO()), width=_PROSE_WIDTH, force_jupyter=False)
    print_sheet(sheet, console, None)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _span(columns: list[Column]) -> int:
    return sum(column.width for column in columns) - _GAP


def _fitting_columns(sheet: Sheet, room: int) -> list[Column]:
    """All of them if dropping doesn't help, as the table is then split anyway."""
    values = list(sheet.values)
    while _span([*sheet.keys, *values]) > room:
        if not any(column.spare for column in values):
            return sheet.values
        values.remove(max(values, key=lambda column: column.spare))
    return values


def _aligned(columns: list[Column]) -> Text:
    """A table that needs no wrapping. Rich's own takes a minute for 40,000 rows."""
    widths = [column.width - _GAP for column in columns]
    text = Text()

    def add_line(cells: Iterable[str], style: str = "") -> None:
        for column, width, cell in zip(columns, widths, map(printable, cells), strict=True):
            padding = " " * (width - cell_len(cell))
            padded = padding + cell if column.numeric else cell + padding
            gap = "" if column is columns[-1] else " " * _GAP
            text.append(padded + gap, style or _STYLES.get(cell))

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


def _fitting_parts(keys: list[Column], values: list[Column], width: int) -> list[list[Column]]:
    room = max(width - _span(keys), width // 2)
    parts: list[list[Column]] = [[]]
    for column in values:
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
