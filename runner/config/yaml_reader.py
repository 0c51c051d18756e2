"""Reads YAML as people save it, refuses what is ambiguous, and bounds what a file can cost.

It builds values from the parser's events because PyYAML's loaders keep the last of two equal
keys, read 0512 as octal, forget line numbers and expand aliases without limit.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from runner.workload import BadInput

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 120_000
#: Long text counts as several values, or an alias of it could expand to gigabytes.
_CHARACTERS_PER_VALUE = 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
#: What pasting brings along. The parser's own message, at that line or the next, doesn't name it.
_UNSEEN_FAULTS = {
    r" *\t": "Indented with a tab. Use spaces.",
    r"[^#]*\xa0": "Holds a non-breaking space. Use a plain one.",
    r"```": "This is a Markdown fence. Remove it.",
}
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Section(dict[str, Any]):
    """A mapping that knows the line of each key."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, int] = {}


def read_yaml(path: Path) -> Section:
    text = _read_text(path)
    try:
        document = _Builder(path, yaml.parse(text, Loader=_LOADER)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        lines = dict(enumerate(text.split("\n"), start=1))
        for number in (line, line - 1):
            for pattern, cause in _UNSEEN_FAULTS.items():
                if re.match(pattern, lines.get(number, "")):
                    raise BadInput(f"{path}:{number}: {cause}") from None
        raise BadInput(f"{path}:{line}: Not valid YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{path}:{line}: Holds a control character. Remove it.") from None
    if not isinstance(document, Section) or not document:
        raise BadInput(f"{path}:1: Expected keys and values, such as 'workload: fp8_gemm'.")
    return document


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: Over 1 MiB, the limit for a config.")
    encoding = _encoding(data)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: Not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def _encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8-sig"


class _Builder:
    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.values = 0
        self.deepest = 0
        #: Each anchor's value, with its count of values and its height once expanded.
        self.anchors: dict[str, tuple[Any, int, int]] = {}

    def document(self) -> Any:
        documents = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                documents.append(self.value(next(self.events), depth=0))
                if len(documents) > 1 and documents[-1] is not None:
                    raise self.refuse(event, "A second document starts here. Keep one per file.")
        return documents[0] if documents else None

    def refuse(self, event: Any, cause: str) -> BadInput:
        return BadInput(f"{self.path}:{event.start_mark.line + 1}: {cause}")

    def spend(self, event: Any, values: int, depth: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.refuse(event, f"Nested past the limit of {MAX_DEPTH} levels.")
        if self.values > MAX_VALUES:
            raise self.refuse(
                event, f"Past the limit of {MAX_VALUES:,} values, with aliases expanded."
            )

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.refuse(event, f"The alias *{event.anchor} has no anchor above it.")
            value, values, height = self.anchors[str(event.anchor)]
            self.spend(event, values, depth + height)
            return value
        if event.tag:
            raise self.refuse(event, f"Tags such as {event.tag} aren't supported. Remove it.")
        values_before, deepest_before, self.deepest = self.values, self.deepest, 0
        self.spend(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            self.spend(event, len(event.value) // _CHARACTERS_PER_VALUE, depth)
            value = self.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self.children()]
        else:
            value = self.section(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.values - values_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def section(self, depth: int) -> Section:
        section, merged = Section(), []
        for event in self.children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self.refuse(event, "A key must be plain text.")
            key, depth_below = event.value, depth + event.value.count(".")
            self.spend(event, len(key) // _CHARACTERS_PER_VALUE, depth_below)
            value = self.value(next(self.events), depth_below)
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(source, Section) for source in merged):
                    raise self.refuse(event, "Only mappings can be merged with <<.")
            elif key in section:
                raise self.refuse(
                    event, f"Duplicate key '{key}', first on line {section.lines[key]}. Keep one."
                )
            else:
                section[key] = value
                section.lines[key] = event.start_mark.line + 1  # type: ignore[union-attr]
        for source in merged:
            for key in source.keys() - section.keys():
                section[key], section.lines[key] = source[key], source.lines[key]
        return section

    def scalar(self, event: Any) -> Any:
        text = event.value
        if event.style:
            return text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if re.fullmatch(r"[-+]?0\d+", text):
            raise self.refuse(
                event, f"{text} is ambiguous: YAML may read it as octal. Remove the leading zero."
            )
        if re.fullmatch(r"[-+]?\d{1,30}(_\d{1,30}){0,10}", text):
            return int(text)
        if re.fullmatch(r"[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text):
            return float(text)
        return text
