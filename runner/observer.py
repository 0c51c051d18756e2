"""What a run tells whoever started it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext


class Observer:
    """Ignores everything. A front door overrides what it wants to show."""

    def say(self, text: str) -> None:
        """A note or a warning, in words for the user."""

    def preparing(self, step: str, done: int, jobs: int) -> None:
        """Progress of a step that every job goes through before the first is measured."""

    def measuring(self, rows: int) -> AbstractContextManager[object]:
        """Surrounds the measuring of this many rows."""
        return nullcontext()

    def expect(self, rows: int) -> None:
        """There turn out to be this many more."""

    def started(self, case: str) -> None:
        pass

    def advanced(self, rows: float, doing: str = "") -> None:
        """This many rows' worth of the case in hand is done, and a long step may have begun."""

    def finished(self, rows: int) -> None:
        pass
