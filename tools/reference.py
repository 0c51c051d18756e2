"""Writes the pages of docs/reference/ that the code describes. Run it with `make docs`."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import runner
from runner.cli.listing import keys_by_group
from runner.config.catalog import CONF
from runner.flags import Flag
from runner.store import columns
from runner.store.records import Status

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
_GENERATED = "<!-- Written by `make docs` from the code. Change the code, not this page. -->"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def keys() -> Iterator[str]:
    yield "# Keys"
    yield (
        "Write these as `KEY=VALUE` on the command line, or as `KEY: VALUE` in a file. An option's "
        "own keys follow it. `python -m runner list` prints the same, and `--cfg job` shows the "
        "defaults. [Configuration](configuration.md) has the forms of sizes, sweeps and files."
    )
    for title, lines in keys_by_group([CONF]).items():
        yield f"## {title}"
        yield _table(["Write", "For"], ([f"`{key.strip()}`", about] for key, about in lines))


def results() -> Iterator[str]:
    def listed(groups: Iterable[columns.Columns]) -> str:
        names = ((", ".join(f"`{n}`" for n in each.names.split()), each.about) for each in groups)
        return _table(["Column", "Holds"], names)

    yield "# Statuses, flags and columns"
    yield "## Statuses"
    yield "The status alone decides what a row may claim, in every table, total and verdict."
    yield _table(
        ["Status", "The implementation", "Has a time", "Is ranked", "The run exits with"],
        (
            [
                f"`{status}`",
                status.about,
                "yes" if status.has_time else "no",
                "yes" if status.is_ranked else "no",
                "1" if status.is_failure else "0",
            ]
            for status in Status
        ),
    )
    yield "The row's `reason` says what happened, and `run.log` has any traceback."
    yield "## Flags"
    yield "A flag is a note on the time or the method. It says what caused it."
    yield _table(["Flag", "When"], ([f"`{flag.value}`", flag.about] for flag in Flag))
    yield "## Columns"
    yield (
        "`summary.csv`, `summary --format` and `runner.load` give a line for each case and "
        "implementation, with its repeats merged. The worst repeat decides the status, and a flag "
        "that isn't the same in all says how many have it. These columns are always there:"
    )
    yield listed(columns.ALWAYS)
    yield (
        "These are there where they apply. So are a column for each axis of the size, such as "
        "`M`, and the workload's own, which its page lists."
    )
    yield listed(columns.OPTIONAL)


def python() -> Iterator[str]:
    yield "# The Python API"
    yield (
        "These names, [`runner.kernels`](kernels.md) and the functions that a workload's page "
        "documents are the whole API. For examples, see [Use it from Python](../how-to/python.md) "
        "and [Write a workload](../how-to/write-a-workload.md)."
    )
    named = {name: getattr(runner, name) for name in runner.__all__}
    for name, value in sorted(named.items(), key=lambda item: inspect.isclass(item[1])):
        yield f"## {name}"
        if inspect.isfunction(value):
            yield f"`runner.{_signature(value)}`"
        yield inspect.getdoc(value) or ""
        if members := [*_members(value)] if inspect.isclass(value) else []:
            yield _table(["Member", "For"], members)


def _signature(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{function.__name__}{inspect.Signature(plain)}"


def _members(kind: type) -> Iterator[list[str]]:
    """Its attributes with the `#:` comments above them, and its methods."""
    attributes = re.findall(r"((?:^    #: .*\n)*)^    (\w+): ", inspect.getsource(kind), re.M)
    for comment, name in attributes:
        if comment or dataclasses.is_dataclass(kind):
            yield [f"`{name}`", " ".join(comment.replace("#:", "").split())]
    for name, member in vars(kind).items():
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
            title = name if isinstance(member, property) else _signature(member)
            yield [f"`{title}`", " ".join((member.__doc__ or "").split())]


def pages() -> dict[Path, str]:
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([_GENERATED, *page()]) + "\n"
        for page in (keys, results, python)
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")
