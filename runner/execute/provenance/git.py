"""What git says of a file's repository."""

from __future__ import annotations

import subprocess
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from runner.files import repository_of


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root

    def _ask(self, *arguments: str, given: str = "") -> str:
        """Empty where git can't say."""
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *arguments]
        try:
            return subprocess.run(
                command,
                cwd=self.root,
                input=given,
                capture_output=True,
                errors="replace",
                timeout=10,
            ).stdout
        except (OSError, subprocess.SubprocessError):
            return ""

    @cached_property
    def commit(self) -> str:
        return self._ask("rev-parse", "--quiet", "--verify", "HEAD").strip()

    @cached_property
    def has_changes(self) -> bool:
        return bool(self._ask("status", "--porcelain", "--untracked-files=no"))

    @cached_property
    def _tracked(self) -> set[str]:
        return set(self._ask("ls-files", "-z").split("\0"))

    def tracks(self, file: Path) -> bool:
        return str(file.relative_to(self.root)) in self._tracked

    def ignored(self, files: Collection[Path]) -> set[Path]:
        """If git can't say, as without git itself, any untracked file may be."""
        if not (untracked := [file for file in files if not self.tracks(file)]):
            return set()
        names = "".join(f"{file.relative_to(self.root)}\0" for file in untracked)
        fields = self._ask("check-ignore", "-zvn", "--stdin", given=names).split("\0")
        patterns = dict(zip(fields[3::4], fields[2::4], strict=False))
        matched = {file: patterns.get(str(file.relative_to(self.root)), "*") for file in untracked}
        return {file for file, pattern in matched.items() if pattern and pattern[0] != "!"}


class Repositories:
    """One serves a whole run, so that git is asked once about each."""

    def __init__(self) -> None:
        self._known: dict[Path, Repository] = {}

    def of(self, file: Path) -> Repository | None:
        root = repository_of(file)
        return self._known.setdefault(root, Repository(root)) if root else None
