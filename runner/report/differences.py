"""What differs between two jobs in hardware, software and source."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from runner.store.read import read_environment
from runner.store.snapshot import Imports, read_imports


class Difference(NamedTuple):
    #: hardware, software or source
    part: str
    name: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.part}: {self.name} was {self.old}, is {self.new}"


def differences(old: Path, new: Path) -> list[Difference]:
    before, after = _facts(old), _facts(new)
    if (old_imports := read_imports(old)) and (new_imports := read_imports(new)):
        # A package that only one side happened to import has no version to compare.
        both = old_imports.packages.keys() & new_imports.packages.keys()
        for facts, imports in ((before, old_imports), (after, new_imports)):
            facts |= _source_facts(imports)
            facts |= {("software", name): imports.packages[name] for name in sorted(both)}
    return [
        Difference(*key, str(before.get(key)), str(after.get(key)))
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _facts(job: Path) -> dict[tuple[str, str], Any]:
    environment, facts = read_environment(job), {}
    for part in ("hardware", "software", "source"):
        section = dict(environment[part]) if isinstance(environment.get(part), dict) else {}
        section.pop("hash", None)  # The files' own hashes say more.
        files = section.pop("files", {})
        for name, value in (section | files if isinstance(files, dict) else section).items():
            facts[part, name] = value
    return facts


def _source_facts(imports: Imports) -> dict[tuple[str, str], str]:
    """By name and not by path, so that a checkout may move."""
    facts: dict[tuple[str, str], list[str]] = {}
    for file in imports.files.values():
        facts.setdefault(("source", file.name), []).append(file.sha256[:16])
    for folder, commit in imports.commits.items():
        facts.setdefault(("source", f"the commit of {Path(folder).name}"), []).append(commit)
    return {key: " ".join(sorted(set(values))) for key, values in facts.items()}
