"""Keeps credentials, and the text of files that git ignores, out of what a worker reports."""

from __future__ import annotations

import os
import re
import sys
import traceback
from pathlib import Path

from runner import secrets
from runner.execute.provenance.git import Repositories
from runner.execute.provenance.imported import WATCH

_FRAME = re.compile(
    r'^([ |]*File "(.+)", line \d+.*\n)(?:(?![ |]*File ")[ |]*    .*\n)*', re.MULTILINE
)
#: A module's `KEY = "hidden_states"` is no credential.
_LOOKS_GENERATED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}")


def credentials() -> dict[str, str]:
    """Those in the environment, and in the variables of the user's own modules."""
    found: dict[str, str] = {}
    for file in WATCH.found.files.values():
        module = sys.modules.get(file.name.removesuffix(".py").replace("/", "."))
        texts = ((n, v) for n, v in getattr(module, "__dict__", {}).items() if isinstance(v, str))
        found |= {name: text for name, text in texts if _LOOKS_GENERATED.fullmatch(text)}
    return secrets.traces_of({**found, **os.environ})


def hidden(text: str) -> str:
    WATCH.look()
    return secrets.hidden(text, credentials())


def log_traceback(error: BaseException) -> None:
    def without_source(frame: re.Match[str]) -> str:
        file = Path(os.path.abspath(frame[2]))
        repository = str(file) in WATCH.found.files and Repositories().of(file)
        return frame[1] if repository and repository.ignored([file]) else frame[0]

    text = hidden("".join(traceback.format_exception(error)))
    sys.stderr.write(_FRAME.sub(without_source, text))
