"""Small pieces of the page's sentences."""

from __future__ import annotations

import re
from collections.abc import Iterable

_FOLDERS = re.compile(r"(?<![\w.:/<*)\]}…~-])/(?:[^\s/'\"<>:,]+/)+")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    return ", ".join(distinct[:most]) + more


def without_folders(text: str) -> str:
    """The page is for other people, who have no use for its author's absolute paths."""
    return _FOLDERS.sub("…/", text)
