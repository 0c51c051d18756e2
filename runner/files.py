"""Where lasting files go, and how to write one so that no reader sees half of it."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: The folder that holds the packages `runner` and `workloads`.
HOME = Path(__file__).parents[1]

_IN_USE = ".in-use"


def has_home() -> bool:
    home = os.path.expanduser("~")
    return home != "~" and (os.access(home, os.W_OK) or os.access(f"{home}/.cache", os.W_OK))


def cache_root() -> Path:
    if named := os.environ.get("RUNNER_CACHE"):
        return Path(named).absolute()
    if os.environ.get("XDG_CACHE_HOME") or has_home():
        return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "runner")
    folder = Path(tempfile.gettempdir(), f"runner-cache-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # Code is loaded from it.
        raise PermissionError(f"{folder} belongs to another user. Set RUNNER_CACHE to a folder.")
    return folder


def cache_dir(name: str) -> Path:
    """A folder that outlives runs, for tuning results, compiled kernels and built engines."""
    folder = cache_root() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def repository_of(path: Path) -> Path | None:
    """The top of the git checkout that it is in."""
    return next((folder for folder in path.parents if (folder / ".git").exists()), None)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Text is written as UTF-8."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write to, which takes the place of `path` unless the block raises."""
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    draft.touch()
    try:
        # safetensors swaps in a file that only its owner can read.
        usual_mode = draft.stat().st_mode
        yield draft
        if draft.stat().st_mode != usual_mode:
            draft.chmod(stat.S_IMODE(usual_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = "runner-scratch-") -> Iterator[Path]:
    """A temporary folder. If this process is killed, the next one to make one removes it."""
    parent = parent or Path(tempfile.gettempdir())
    for marker in parent.glob(f"{prefix}*/{_IN_USE}"):
        with suppress(OSError), marker.open("rb") as file:  # Locked, or someone else's.
            if not marker.parent.is_symlink() and marker.parent.stat().st_uid == os.getuid():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(marker.parent, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        draft = Path(name, "draft")
        with draft.open("wb") as file:
            with suppress(OSError):  # Some cluster file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
                draft.rename(draft.with_name(_IN_USE))
            yield Path(name)
