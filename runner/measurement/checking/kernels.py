"""Whether a call launched the kernels that are expected of it."""

from __future__ import annotations

import re
from collections.abc import Mapping


def unmet(expected: Mapping[str, int | str], kernels: Mapping[str, int] | None) -> str:
    """Why the launches don't meet the expectations. Empty if they do."""
    if expected and kernels is None:
        return "Kernels are expected, but CUPTI recorded none, so nothing shows that they ran."
    failures = []
    for pattern, wanted in expected.items():
        found = sum(count for name, count in (kernels or {}).items() if re.search(pattern, name))
        count = int(str(wanted).removeprefix(">="))
        if found < count or (found > count and not str(wanted).startswith(">=")):
            failures.append(f"'{pattern}' launched {found} times, not {wanted}.")
    return " ".join(failures)
