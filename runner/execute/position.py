"""Whose code a worker is running. It lies in shared memory, so that it outlives a crash."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

#: Stands for every case, or for every row of a case.
ALL = -1
_CASE, _ROW, _ON_MADE_UP_VALUES = range(3)
_BYTES = 12


class Position:
    def __init__(self, path: str | None = None) -> None:
        """It starts at no case. Without a path, only this process knows it."""
        if path is None:
            self._values = memoryview(bytearray(_BYTES)).cast("i")
        else:
            with open(path, "a+b") as file:
                file.truncate(_BYTES)
                self._values = memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("i")
        self.move_to(ALL)

    def move_to(self, case: int, row: int = ALL, on_made_up_values: bool = False) -> None:
        """By their indices in the plan."""
        self._values[_CASE], self._values[_ROW] = case, row
        self._values[_ON_MADE_UP_VALUES] = on_made_up_values

    @property
    def case(self) -> int:
        return self._values[_CASE]

    @property
    def row(self) -> int:
        return self._values[_ROW]

    @property
    def is_on_made_up_values(self) -> bool:
        return bool(self._values[_ON_MADE_UP_VALUES])

    def at_row(self, row: int) -> AbstractContextManager[None]:
        return self._set(_ROW, row)

    def on_made_up_values(self) -> AbstractContextManager[None]:
        return self._set(_ON_MADE_UP_VALUES, 1)

    @contextmanager
    def _set(self, index: int, value: int) -> Iterator[None]:
        before, self._values[index] = self._values[index], value
        try:
            yield
        finally:
            self._values[index] = before
