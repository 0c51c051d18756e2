"""What a config says about an engine's inputs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

#: One axis of an input: a size, the length, or None to leave it to the engine.
Axis = int | Literal["L"] | None


class EngineError(RuntimeError):
    """One engine can't be built, loaded or run. The message is its rows' reason."""


class Profile(NamedTuple):
    """The lengths that an optimization profile takes, and the one that it is tuned for."""

    min: int
    opt: int
    max: int


@dataclass(frozen=True)
class Scaled:
    """A value in proportion to the length."""

    per_length: float


@dataclass(frozen=True)
class InputRule:
    """What the config says about one input. None leaves the choice to the engine's own facts."""

    shape: tuple[Axis, ...] | None = None
    fill: Literal["normal"] | float | Scaled | Path | None = None
