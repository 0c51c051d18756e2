"""What a supervisor asks of a worker, and what it hears back. Each message is a line of JSON."""

from __future__ import annotations

import json
from typing import Any

import msgspec

from runner.config.schema import Config
from runner.store.records import PlannedCase, Row, RowKey, Status
from runner.store.snapshot import Imports


class _Message(msgspec.Struct, tag=True):
    pass


class SurveyTask(_Message):
    configs: list[Config]


class SelfcheckTask(_Message):
    device: str


class MeasureTask(_Message):
    config: Config
    job: str
    cases: list[PlannedCase]
    #: All are of one repeat.
    missing: list[RowKey]
    #: The rows that have failed, which mustn't run again as the baseline of others.
    failed: list[RowKey]
    #: The timer that a row is to keep.
    timers: list[tuple[RowKey, str]]
    #: The indices of the cases whose reference or baseline dies on values that the runner makes up.
    fragile: list[int]
    position_file: str


class CallsTask(_Message):
    """Run each of these rows once. Each comes with its case's index."""

    config: Config
    rows: list[tuple[int, RowKey]]


Task = SurveyTask | SelfcheckTask | MeasureTask | CallsTask


class Order(_Message):
    task: Task
    log: str


class Forked(_Message):
    pid: int


class Exited(_Message):
    code: int


class Failed(_Message):
    """The rows at the worker's position get this status."""

    status: Status
    reason: str
    #: Whether something outside the run ended the worker.
    killed: bool = False


class Said(_Message):
    text: str


class Surveyed(_Message):
    cases: list[PlannedCase]
    environment: dict[str, Any]
    imports: Imports
    workload_file: str
    scored_against: str
    pinned: dict[str, Any] = msgspec.field(default_factory=dict)
    compiles_ahead: bool = True


class TimersChecked(_Message):
    device_name: str
    #: By timer: pairs of a true length and its reading, or why the timer doesn't work.
    timers: dict[str, list[tuple[float, float]] | str]


class CaseStarted(_Message):
    index: int


class Advanced(_Message):
    """Unlike any other reply, it doesn't renew the case's time."""

    #: How much of the rows in hand is done, counted in rows.
    rows: float
    doing: str = ""


class CaseFinished(_Message):
    rows: list[Row]
    imports: Imports


class Retired(_Message):
    """Nothing is wrong, but the other rows need a new process."""


Reply = (
    Forked
    | Exited
    | Failed
    | Said
    | Surveyed
    | TimersChecked
    | CaseStarted
    | Advanced
    | CaseFinished
    | Retired
)


def encode(message: Order | Reply | Task) -> bytes:
    """The first newline ends any message that a worker died in the middle of."""
    # json keeps NaN and infinity, which msgspec's own encoder would make null.
    return f"\n{json.dumps(msgspec.to_builtins(message, enc_hook=_plain))}\n".encode()


def decode(line: bytes | bytearray, kind: Any) -> Any:
    return msgspec.convert(json.loads(line), kind)


def _plain(value: Any) -> Any:
    """A workload's metrics may be NumPy or torch scalars."""
    return (
        value.item()
        if hasattr(value, "item")
        else (float if isinstance(value, float) else str)(value)
    )
