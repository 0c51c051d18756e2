"""What a worker is running right now, in memory that its supervisor can read after a crash."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

#: Stands for every case, or for every implementation of a case.
ALL = -1

_LAYOUT = struct.Struct("ii")


class Position:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(_LAYOUT.size)
            self.memory = mmap.mmap(file.fileno(), _LAYOUT.size)

    def set(self, case: int, impl: int) -> None:
        _LAYOUT.pack_into(self.memory, 0, case, impl)

    def get(self) -> tuple[int, int]:
        """The index of the case, and of the implementation within that case's list."""
        case, impl = _LAYOUT.unpack_from(self.memory)
        return case, impl
