"""Keeps compiled kernels and tuning results between runs."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Callable

from runner import cache_dir

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: object, suffix: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returned for this key before. A missing or damaged entry is made anew."""
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    path = cache_dir("fp8_gemm") / (name + suffix)
    entry = path.read_bytes() if path.exists() else b""
    content, checksum = entry[:-_CHECKSUM_BYTES], entry[-_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        content = make()
        # Renamed into place, as other runs may be reading.
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(content + hashlib.sha256(content).digest())
        draft.replace(path)
    return content
