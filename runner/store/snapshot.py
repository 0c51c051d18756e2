"""What a job imported: imports.json, and the user's own files under source/."""

from __future__ import annotations

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec

from runner.files import cache_dir, write_atomically
from runner.store import records
from runner.store.read import Unreadable, read_environment, read_json, read_limited
from runner.store.write import write_json
from runner.workload import BadInput

MAX_FILE_BYTES = 2**20
MAX_TOTAL_BYTES = 16 * 2**20
MAX_FILES = 2000
#: Names the folder of a restored snapshot, which a worker then imports from first.
SNAPSHOT_VARIABLE = "RUNNER_SNAPSHOT"


@dataclass
class SourceFile:
    #: The end of its path that it was imported by, such as `package/module.py`.
    name: str
    sha256: str
    size: int
    #: Whether it is text that a person wrote, rather than a compiled module.
    is_source: bool = True
    saved: bool = False
    #: Whether it was only loaded by its path, so that no import of its name means it.
    by_path: bool = False
    #: Why only its hash is recorded, though it is source: it may hold credentials.
    withheld: str = ""

    def differs_from(self, path: Path) -> bool:
        """A file that is gone may only have moved."""
        if not path.is_file():
            return False
        return path.stat().st_size != self.size or digest(path.read_bytes()) != self.sha256

    @property
    def stored_name(self) -> str:
        return f"{self.sha256[:12]}-{Path(self.name).name}"


@dataclass
class Imports:
    #: By absolute path.
    files: dict[str, SourceFile] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    #: By the repository's folder: its commit, with "+dirty" if it had changes.
    commits: dict[str, str] = field(default_factory=dict)
    #: The hashes of the built-in workloads' and kernels' files, by their path in the package.
    builtin: dict[str, str] = field(default_factory=dict)

    @property
    def hashes(self) -> dict[str, str]:
        """Of all files, by name and not by path, so that a checkout may move."""
        found = {name: {sha256} for name, sha256 in self.builtin.items()}
        for file in self.files.values():
            found.setdefault(file.name, set()).add(file.sha256)
        return {name: " ".join(sorted(each[:16] for each in found[name])) for name in sorted(found)}

    def changed_in(self, other: Imports) -> str:
        """The names of the files that both know, and that differ."""
        ours, theirs = self.hashes, other.hashes
        both = sorted(ours.keys() & theirs.keys())
        return ", ".join(n for n in both if not set(theirs[n].split()) <= set(ours[n].split()))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_imports(job: Path) -> Imports | None:
    """None for a job that recorded none, or whose record is damaged."""
    try:
        imports = msgspec.convert(read_json(job / records.IMPORTS), Imports)
        msgspec.json.encode(imports)  # Refuses text that has no encoding.
    except (Unreadable, msgspec.ValidationError, UnicodeError):
        return None
    return imports if all(_is_sound(*entry) for entry in imports.files.items()) else None


def read_code_hash(job: Path) -> str:
    """Equal for jobs that ran the same files and packages. Empty if they weren't recorded."""
    environment, imports = read_environment(job), read_imports(job) or Imports()
    source = environment.get("source")
    if not (isinstance(source, dict) and isinstance(source.get("files"), dict)):
        return ""
    ran = [source["files"] | imports.hashes, imports.packages, environment.get("software")]
    return "#" + digest(json.dumps(ran, sort_keys=True).encode())[:16]


def _is_sound(path: str, file: SourceFile) -> bool:
    """All three strings become parts of paths, and the record may be someone else's."""
    return (
        "\0" not in path
        and os.path.abspath(path) == path
        and path.endswith(f"/{file.name}")
        and 0 < max(map(len, path.encode().split(b"/"))) <= 255
        and len(path.encode()) < 4096
        and file.sha256.isalnum()
    )


def original_path(path: str) -> str:
    """Where a file was before it was restored, by any number of snapshots of any cache."""
    return re.sub(r"^/.*/snapshots/[0-9a-f]{32}(?=/)", "", path)


def save(job: Path, imports: Imports, new_files: list[str]) -> list[str]:
    """Copy these files of `imports`, and write the record. Returns those past a limit."""
    left_out = []
    kept = [file.size for file in imports.files.values() if file.saved]
    for path, file in ((path, imports.files[path]) for path in new_files):
        if not file.is_source or file.withheld:
            continue
        fits = len(kept) < MAX_FILES and sum(kept) + file.size <= MAX_TOTAL_BYTES
        if fits and (content := _content(Path(path), file)) is not None:
            (job / records.SOURCE).mkdir(exist_ok=True)
            write_atomically(job / records.SOURCE / file.stored_name, content)
            file.saved = True
            kept.append(file.size)
        else:
            left_out.append(path)
    write_json(job / records.IMPORTS, asdict(imports))
    return left_out


def restore(job: Path) -> tuple[Path, Imports]:
    """A folder with the saved files at their old paths below it, and nothing else of the run's."""
    if not (imports := read_imports(job)):
        raise BadInput(f"The snapshot of {job} is damaged or missing. Leave out --snapshot.")
    # If a job ran both a restored file and its original, the restored one is kept.
    entries = sorted(imports.files.items(), key=lambda entry: original_path(entry[0]) != entry[0])
    imports.files = {original_path(path): file for path, file in entries}
    folder = cache_dir("snapshots") / digest(msgspec.json.encode(imports.files))[:32]
    for path, file in imports.files.items():
        if not file.is_source:
            continue
        content = _content(job / records.SOURCE / file.stored_name, file)
        if file.withheld:  # Then the original must still be there, unchanged.
            content = _content(Path(path), file)
        if content is None:
            state = "is damaged or missing" if file.saved else "was too large to save"
            if file.withheld:
                state = f"was not saved, as {file.withheld}, and {path} has changed or is gone"
            raise BadInput(f"In the snapshot of {job}, {file.name} {state}. Leave out --snapshot.")
        restored = folder / path.lstrip("/")
        restored.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(restored, content)
    folder.mkdir(exist_ok=True)
    write_json(folder / records.IMPORTS, asdict(imports))
    return folder, imports


def _content(path: Path, file: SourceFile) -> bytes | None:
    try:
        content = read_limited(path, MAX_FILE_BYTES)
    except Unreadable:
        return None
    return content if digest(content) == file.sha256 else None
