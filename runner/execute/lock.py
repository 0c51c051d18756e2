"""Keeps two runs from timing on one GPU together."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

#: The GPUs whose lock this process holds, or its supervisor holds for it. Code that calls
#: `runner.measure` inside a worker would otherwise wait for its own run.
held: set[str] = set()


@contextmanager
def gpu_lock(uuid: str, say: Callable[[str], None]) -> Iterator[None]:
    """Hold the lock of the GPU with this UUID. The system frees it if the process dies."""
    if not uuid or uuid in held:
        yield
        return
    # Not TMPDIR, which differs between users and jobs that must see each other's locks.
    folder = Path(os.environ.get("RUNNER_LOCK_DIR", "/tmp"))
    lock = FileLock(folder / f"runner-gpu-{uuid}.lock", mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for GPU {uuid}: another run is timing on it.")
        lock.acquire()
    held.add(uuid)
    try:
        yield
    finally:
        held.discard(uuid)
        lock.release()
