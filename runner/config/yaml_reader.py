"""The one dialect of YAML: reads files as people save them, refuses what is ambiguous, and bounds
what a file can cost. PyYAML parses and merges.
"""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import yaml

from runner.workload import BadInput

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 120_000
#: Long text counts as several values, or an alias of it could expand to gigabytes.
_CHARACTERS_PER_VALUE = 20

_MERGE = yaml.ScalarNode("tag:yaml.org,2002:merge", "<<")
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null")),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    ".inf": math.inf,
    "+.inf": math.inf,
    "-.inf": -math.inf,
    ".nan": math.nan,
}
#: What pasting brings along. The parser's own message, at that line or the next, doesn't name it.
_UNSEEN_FAULTS = {
    r" *\t": "Indented with a tab. Use spaces.",
    r"[^#]*\xa0": "Holds a non-breaking space. Use a plain one.",
    r"```": "This is a Markdown fence. Remove it.",
}


def is_text(key: str, spelling: str) -> bool:
    """Whether a value stays as it is written, though it may look like a number."""
    is_hash = re.fullmatch(r"\d{2,}e\d+|\de\d{3,}", spelling) and len(spelling) >= 7
    return bool(is_hash) or key in ("label", "out") or key.startswith("env.")


class Section(dict[str, Any]):
    """A mapping that knows the line of each key."""

    lines: dict[str, int]


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadInput(f"{path}: Over 1 MiB, the limit for such a file.")
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), errors))
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: Not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> Section:
    document = _document(path, "")
    if not isinstance(document, Section) or not document:
        raise BadInput(f"{path}:1: Expected keys and values, such as 'workload: fp8_gemm'.")
    return document


def read_option(path: Path, package: str) -> Any:
    """A file of a config group, whose keys go below `package`. It may be empty."""
    document = _document(path, package)
    if not isinstance(document, dict | list | None):
        raise BadInput(f"{path}:1: Expected keys and values, such as 'seed: 1'.")
    # OmegaConf takes no subclass of dict.
    return {} if document is None else json.loads(json.dumps(document))


def _document(path: Path, key: str) -> Any:
    text = read_text(path)
    try:
        return _Loader(path, text).document(key)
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


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):  # type: ignore[misc]
    """Python's composer over libyaml's events, so that a limit stops the parsing."""

    def __init__(self, path: Path, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self.path, self.values, self.depth, self.deepest = path, 0, 0, 0
        #: Each node's count of values and its height, with aliases expanded.
        self.extents: dict[Any, tuple[int, int]] = {}

    def refuse(self, place: Any, cause: str) -> BadInput:
        return BadInput(f"{self.path}:{place.start_mark.line + 1}: {cause}")

    def document(self, key: str) -> Any:
        first = self.value(self.get_node(), key) if self.check_node() else None
        while self.check_node():
            start = self.peek_event()
            if self.value(self.get_node()) is not None:
                raise self.refuse(start, "A second document starts here. Keep one per file.")
        return first

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        before, depth, deepest = self.values, self.depth, self.deepest
        values, height = 1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE, 0
        if isinstance(event, yaml.AliasEvent):
            if (node := self.anchors.get(str(event.anchor))) not in self.extents:
                raise self.refuse(event, f"The alias *{event.anchor} has no anchor above it.")
            values, height = self.extents[node]
        elif event.tag:
            raise self.refuse(event, f"Tags such as {event.tag} aren't supported. Remove it.")
        else:
            self.anchors.pop(event.anchor, None)  # A later anchor replaces an earlier one.
        level = depth + (index.value.count(".") if isinstance(index, yaml.ScalarNode) else 0)
        is_key = isinstance(parent, yaml.MappingNode) and index is None
        self.values, self.depth, self.deepest = before + values - is_key, level + 1, level + height
        if self.deepest > MAX_DEPTH:
            raise self.refuse(event, f"Nested past the limit of {MAX_DEPTH} levels.")
        if self.values > MAX_VALUES:
            cause = f"Past the limit of {MAX_VALUES:,} values, with aliases expanded."
            raise self.refuse(event, cause)
        node = super().compose_node(parent, index)
        self.extents[node] = self.values - before, self.deepest - level
        self.depth, self.deepest = depth, max(deepest, self.deepest)
        return node

    def value(self, node: Any, key: str = "") -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, key) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.section(node, key)
        return node.value if is_text(key, node.value) else self.scalar(node)

    def compose_mapping_node(self, anchor: Any) -> Any:
        node: Any = super().compose_mapping_node(anchor)
        node.places, own = {}, []
        sources: list[Any] = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.refuse(key, "A key must be plain text.")
            first = node.places.setdefault(key.value, key.start_mark)
            if key.value == "<<":
                sources += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif first is key.start_mark:
                own.append((key, value))
            else:
                cause = f"Duplicate key '{key.value}', first on line {first.line + 1}. Keep one."
                raise self.refuse(key, cause)
        # As one list, since PyYAML's versions differ on a second <<.
        node.value = [*own, (_MERGE, yaml.SequenceNode("", sources))]
        self.flatten_mapping(node)
        return node

    def section(self, node: Any, parent: str) -> Section:
        def place(pair: Any) -> tuple[int, int]:
            written = node.places.get(pair[0].value) or node.places["<<"]
            return written.index, pair[0].start_mark.index

        pairs = sorted({pair[0].value: pair for pair in node.value}.values(), key=place)
        prefix = f"{parent}." if parent not in ("", "sweep") else ""
        section = Section((k.value, self.value(value, prefix + k.value)) for k, value in pairs)
        section.lines = {key.value: key.start_mark.line + 1 for key, _ in pairs}
        return section

    def scalar(self, node: Any) -> Any:
        text = node.value
        if node.style:
            return text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if re.fullmatch(r"[-+]?0\d+", text):
            advice = "Remove the leading zero, or put quotes around text."
            raise self.refuse(node, f"{text} is ambiguous: YAML may read it as octal. {advice}")
        if re.fullmatch(r"[-+]?\d{1,30}(_\d{1,30}){0,10}", text):
            return int(text)
        if re.fullmatch(r"0x[\da-fA-F]{1,16}", text):
            return int(text, 16)
        if re.fullmatch(r"[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text):
            return float(text)
        return text
