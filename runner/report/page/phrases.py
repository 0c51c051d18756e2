"""Small pieces of the page's sentences."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

_FOLDERS = re.compile(r"(?:(?<=file://)|(?<![\w.:/<*)\]}…~-]))(/(?:[^\s/'\"<>:,]+/)+)([\w.-]*)")
#: Where people keep their files. A run may be from another machine.
_ROOTS = re.compile(r"/(home|Users|root|tmp|var|usr|opt|mnt|data|scratch|work\w*|private)/")
_FILE_NAME = re.compile(
    r".+\.(py|cu|cuh|cpp|h|so|yaml|yml|jsonl?|csv|txt|log|onnx|pt|safetensors)\d*"
)


def listed(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    return ", ".join(distinct[:most]) + more


def without_folders(text: str, kept: int = 0) -> str:
    """The page is for other people, who have no use for its author's absolute paths."""

    def shorten(path: re.Match[str]) -> str:
        start, name = path.groups()
        folders = start.split("/")[1:-1]
        # An ONNX node such as /model/layers.0/MatMul only looks like a path.
        is_path = _ROOTS.match(start) or _FILE_NAME.match(name) or os.path.isdir(f"/{folders[0]}")
        if kept >= len(folders) or not is_path:
            return path[0]
        return "/".join(["…", *folders[len(folders) - kept :], name])

    return _FOLDERS.sub(shorten, text)


def folders_to_keep(texts: Iterable[str]) -> int:
    """The fewest with which different texts stay different."""
    distinct, kept = set(texts), 0
    while len({without_folders(text, kept) for text in distinct}) < len(distinct):
        kept += 1
    return kept
