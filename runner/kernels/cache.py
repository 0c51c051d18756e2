"""Keeps compiled kernels and tuning results between runs."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path

from runner.files import cache_dir, write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: object, suffix: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returned for this key before. A missing or damaged entry is made anew."""
    content = look_up(key, suffix)
    if content is None:
        content = make()
        store(key, suffix, content)
    return content


def store(key: object, suffix: str, content: bytes) -> None:
    write_atomically(_path(key, suffix), content + hashlib.sha256(content).digest())


def look_up(key: object, suffix: str) -> bytes | None:
    """The entry, unless it is missing or damaged."""
    path = _path(key, suffix)
    entry = path.read_bytes() if path.exists() else b""
    content, checksum = entry[:-_CHECKSUM_BYTES], entry[-_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def _path(key: object, suffix: str) -> Path:
    return cache_dir("kernels") / (hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)
