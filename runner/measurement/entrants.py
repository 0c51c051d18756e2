"""Who takes part in a case, and how each one ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from runner.measurement.inputs.calls import Bind
from runner.measurement.isolation.scope import NO_SCOPE, Isolation, Scope
from runner.measurement.timing.measurement import Measurement
from runner.measurement.timing.subject import Method
from runner.store.records import Status
from runner.workload import Findings

Given = TypeVar("Given")
Found = TypeVar("Found")


@dataclass(frozen=True, eq=False, kw_only=True)
class Entrant:
    """One implementation with one choice of params, loaded and ready to be bound."""

    bind: Bind
    scope: Isolation
    method: Method
    #: Whether `bind` only passes the inputs on.
    is_function: bool
    #: Whether the others are held against it. One that is not timed takes part only for that.
    is_baseline: bool = False
    is_timed: bool = True
    #: Whether it is another implementation than the baseline's, with any params.
    is_rival: bool = True
    #: The kernels that the config expects of it.
    expect: Mapping[str, int | str] = field(default_factory=dict)
    #: The memory that `load` left in use.
    loaded_bytes: int = 0
    #: Within this, a crash of the process is put down to it.
    on_its_account: Scope = NO_SCOPE
    #: The status and the reason that an exception gives it.
    explain: Callable[[BaseException], tuple[Status, str]]

    @contextmanager
    def in_its_scope(self) -> Iterator[None]:
        with self.on_its_account(), self.scope():
            yield


@dataclass(frozen=True, kw_only=True)
class Result:
    """All that a row says of how its implementation did."""

    status: Status
    reason: str = ""
    emulated: bool = False
    #: Its error, and its further columns and files.
    findings: tuple[Findings, ...] = ()
    flags: tuple[str, ...] = ()
    measurement: Measurement | None = None
    stages_s: Mapping[str, list[float]] = field(default_factory=dict)


class CaseFailed(Exception):
    """The workload's own code raised, which ends all rows of the case."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(str(error))
        self.error = error


class Wrong(Exception):
    def __init__(self, finding: Findings) -> None:
        super().__init__(finding.wrong)
        self.finding = finding


def passed(finding: Findings) -> Findings:
    if finding.wrong:
        raise Wrong(finding)
    return finding


class Dropouts:
    """Takes entrants through steps. One that fails gets its result, and no further step."""

    def __init__(self) -> None:
        self.results: dict[Entrant, Result] = {}

    def each(
        self, step: Callable[[Entrant, Given], Found], given: Mapping[Entrant, Given]
    ) -> dict[Entrant, Found]:
        found = {}
        for entrant, value in given.items():
            if entrant not in self.results:
                with self.at_risk(entrant):
                    found[entrant] = step(entrant, value)
        return found

    @contextmanager
    def at_risk(self, entrant: Entrant) -> Iterator[None]:
        try:
            with entrant.on_its_account():
                yield
        except (Exception, SystemExit) as error:
            self.drop(entrant, error)

    def drop(self, entrant: Entrant, error: BaseException) -> None:
        if isinstance(error, CaseFailed):
            raise error
        finding = error.finding if isinstance(error, Wrong) else Findings()
        status, reason = (Status.WRONG, finding.wrong) if finding.wrong else entrant.explain(error)
        self.results[entrant] = Result(status=status, reason=reason, findings=(finding,))
