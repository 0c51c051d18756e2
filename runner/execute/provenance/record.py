"""Keeps a job's one record of the code that its workers imported."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner import secrets
from runner.config.schema import Config
from runner.config.trust import remember_own
from runner.execute.provenance.git import Repositories, Repository
from runner.files import HOME
from runner.observer import Observer
from runner.store import records, snapshot
from runner.store.read import Unreadable, read_limited
from runner.store.snapshot import SNAPSHOT_VARIABLE, Imports, digest, read_imports


@dataclass
class Provenance:
    observer: Observer
    repositories: Repositories = field(default_factory=Repositories)

    def record(self, job: Path, found: Imports, config: Config) -> None:
        """The first version of a file is the one that is kept."""
        known = read_imports(job) or Imports()
        new = [path for path in found.files if path not in known.files]
        has_more = found.packages.keys() - known.packages.keys()
        if not (new or has_more or found.builtin.keys() - known.builtin.keys()):
            return
        withheld = self._withheld(list(map(Path, new)), config)
        known.files |= {p: replace(found.files[p], withheld=withheld.get(Path(p), "")) for p in new}
        known.packages = dict(sorted((found.packages | known.packages).items()))
        known.builtin = dict(sorted((found.builtin | known.builtin).items()))
        if folder := config.env.get(SNAPSHOT_VARIABLE):
            known.commits = (read_imports(Path(folder)) or known).commits
        else:
            for path in map(Path, new):
                self._note_commit(path.resolve(), known.commits)
        if left_out := snapshot.save(job, known, new):
            self.observer.say(
                f"Note: {left_out[0]} is not in the snapshot. It holds {snapshot.MAX_FILES:,} "
                "files of up to 1 MiB, and 16 MiB in all."
            )
        if known.files:
            remember_own((job / records.IMPORTS).read_bytes())

    def summary(self, found: Imports, workload_file: str) -> dict[str, Any]:
        """What environment.json says of the code that a job starts with."""
        source: dict[str, Any] = {
            "hash": digest(repr(found.hashes).encode()),
            "files": found.hashes,
        }
        file = Path(workload_file or HOME).resolve()
        repository = None if "site-packages" in file.parts else self.repositories.of(file)
        if not (workload_file and repository and repository.commit):
            return source | {"git_commit": None, "git_dirty": None}
        is_dirty = repository.has_changes or not repository.tracks(file)
        return source | {"git_commit": repository.commit, "git_dirty": is_dirty}

    def _withheld(self, files: Sequence[Path], config: Config) -> dict[Path, str]:
        """The files that may hold credentials, each with why."""
        by_repository: dict[Repository, dict[Path, Path]] = defaultdict(dict)
        for file in files:
            # A restored copy is as private as its original.
            original = Path(snapshot.original_path(str(file)))
            for path in {original, original.resolve()}:
                if repository := self.repositories.of(path):
                    by_repository[repository][path] = file
        withheld = {
            paths[path]: "git ignores it"
            for repository, paths in by_repository.items()
            for path in repository.ignored(paths)
        }
        values = secrets.secrets_in({**os.environ, **config.secrets})
        for file in files if values else ():
            try:
                content = read_limited(file, snapshot.MAX_FILE_BYTES)
            except Unreadable:
                continue
            if secrets.blanked(content, values) != content:
                withheld[file] = "it holds the value of a credential"
        return withheld

    def _note_commit(self, file: Path, commits: dict[str, str]) -> None:
        repository = self.repositories.of(file)
        if repository and repository.commit:
            is_untracked = file.suffix != ".so" and not repository.tracks(file)
            if repository.has_changes or is_untracked:
                commits[str(repository.root)] = f"{repository.commit}+dirty"
            commits.setdefault(str(repository.root), repository.commit)
