"""How a plan's choices reach the compiler."""

from __future__ import annotations

from collections.abc import Mapping


def header_of(macros: Mapping[str, object]) -> str:
    return "".join(f"#define {name} {value}\n" for name, value in macros.items())
