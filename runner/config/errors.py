"""Messages for bad input."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from runner.workload import BadInput


class BadKey(BadInput):
    """Bad input in one config key, so that the file and line that set it can be named."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    options = sorted(known)
    by_lowercase = {option.lower(): option for option in options}
    close = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    guess = f" Did you mean '{by_lowercase[close[0]]}'?" if close else ""
    choices = f" Choose from: {', '.join(options)}." if options else ""
    return f"Unknown {kind} '{name}'.{guess}{choices}"


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
