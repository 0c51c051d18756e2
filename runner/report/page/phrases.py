"""Small pieces of the page's sentences."""

from __future__ import annotations

import re
from collections.abc import Iterable

_FOLDERS = re.compile(r"(?:(?<=file://)|(?<![\w.:/<*)\]}…~-]))/(?:[^\s/'\"<>:,]+/)+")


def listed(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    return ", ".join(distinct[:most]) + more


def without_folders(text: str, kept: int = 0) -> str:
    """The page is for other people, who have no use for its author's absolute paths."""

    def shorten(path: re.Match[str]) -> str:
        folders = path[0].split("/")[1:-1]
        if kept >= len(folders):
            return path[0]
        return "/".join(["…", *folders[len(folders) - kept :], ""])

    return _FOLDERS.sub(shorten, text)


def folders_to_keep(texts: Iterable[str]) -> int:
    """The fewest with which different texts stay different."""
    distinct, kept = set(texts), 0
    while len({without_folders(text, kept) for text in distinct}) < len(distinct):
        kept += 1
    return kept
