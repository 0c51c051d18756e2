"""What a run directory records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from runner.workload import BadInput

MAX_REPEATS = 10_000
#: Of one job, counting each repeat.
MAX_ROWS = 1_000_000

CONFIG = "config.yaml"
ENVIRONMENT = "environment.json"
PLAN = "plan.json"
RESULTS = "results.jsonl"
LOG = "run.log"
SUMMARY = "summary.csv"
ARTIFACTS = "artifacts"
IMPORTS = "imports.json"
SOURCE = "source"
SWEEP = "sweep.json"


class Status(str, Enum):
    """What a row may claim follows from this alone, through the three properties below."""

    about: str

    def __new__(cls, name: str, about: str = "") -> Status:
        status = str.__new__(cls, name)
        status._value_, status.about = name, about
        return status

    OK = "ok", "Was checked, and is right"
    UNPROVEN = "unproven", "Was timed, but nothing shows that it did the work. The reason says why."
    SKIPPED = "skipped", "Can't run on this hardware, at this shape, or without a missing compiler"
    WRONG = "wrong", "Gave a wrong answer, or failed another check"
    ERROR = "error", "Raised an exception"
    OOM = "oom", "Ran out of memory"
    TIMEOUT = "timeout", "Was running when the case's `timeout` ran out"
    CRASHED = "crashed", "Killed its process, or made an illegal GPU access"

    __str__ = str.__str__

    @property
    def has_time(self) -> bool:
        return self in (Status.OK, Status.UNPROVEN)

    @property
    def is_ranked(self) -> bool:
        """Whether it has a rate and a speed-up, and counts in ranks, totals and verdicts."""
        return self is Status.OK

    @property
    def is_failure(self) -> bool:
        """Whether it makes a run exit with 1."""
        return self not in (Status.OK, Status.UNPROVEN, Status.SKIPPED)


class RowKey(NamedTuple):
    """Names one row within a job."""

    precision: str
    size: str
    case: str
    impl: str
    #: The implementation's keyword arguments, as JSON.
    params: str = ""
    repeat: int = 0
    #: Whether it is a leader's second measurement, which takes the place of its first.
    remeasured: bool = False

    @property
    def of_case(self) -> tuple[str, str, str]:
        return self.precision, self.size, self.case

    @property
    def first(self) -> RowKey:
        """The same for all repeats of a row, and for both of its measurements."""
        return self._replace(repeat=0, remeasured=False)


@dataclass
class Row:
    """One line of results.jsonl: one implementation, on one case, in one process."""

    workload: str
    precision: str
    device: str
    size: str
    impl: str
    status: Status
    params: str = ""
    remeasured: bool = False
    case: str = ""
    repeat: int = 0
    device_name: str = ""
    #: The implementation that speed-ups are measured against.
    baseline: str = ""
    reason: str = ""
    #: Whether something outside the run ended its worker, so that `resume` measures it again.
    killed: bool = False
    #: Whether it is part of its row's summary.
    counts: bool = True
    mode: str = "forward"
    timer: str = ""
    cache: str = ""
    #: How a cold cache was made.
    cold_method: str = ""
    #: "burst" or "sustained".
    regime: str = ""
    #: Why sampling ended.
    stop: str = ""
    emulated: bool = False
    samples_s: list[float] = field(default_factory=list)
    flops: float | None = None
    bytes: float | None = None
    error: float | None = None
    flags: list[str] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)
    #: Launches per call, by kernel name.
    kernels: dict[str, int] = field(default_factory=dict)
    #: By kernel name, the time of its launches in one call.
    kernel_times_s: dict[str, float] = field(default_factory=dict)
    #: By module class: its calls in one call of the model, and its own time in them.
    parts: dict[str, tuple[int, float]] = field(default_factory=dict)
    #: Series of equal length: time_s, clock_mhz, power_w and temperature_c.
    telemetry: dict[str, list[float | None]] = field(default_factory=dict)
    stages_s: dict[str, list[float]] = field(default_factory=dict)
    #: Paths relative to the job's directory.
    artifacts: list[str] = field(default_factory=list)

    @property
    def key(self) -> RowKey:
        names = self.precision, self.size, self.case, self.impl, self.params
        return RowKey(*names, self.repeat, self.remeasured)

    @property
    def method(self) -> tuple[str, str, str]:
        return self.timer, self.cache, self.regime


@dataclass
class PlannedCase:
    precision: str
    size: str
    case: str
    #: The first is the baseline.
    impls: list[str]
    #: By implementation, the JSON of each combination of its params.
    params: dict[str, list[str]] = field(default_factory=dict)
    #: How often it occurs in each whole that has a total, where the workload says.
    occurs: dict[str, int] = field(default_factory=dict)

    def row_keys(self, repeat: int = 0) -> list[RowKey]:
        return [
            RowKey(self.precision, self.size, self.case, impl, params, repeat)
            for impl in self.impls
            for params in self.params.get(impl, [""])
        ]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.precision, self.size, self.case

    @property
    def is_tuned(self) -> bool:
        return sum(map(len, self.params.values())) > 1

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.precision, self.case, self.size)))


@dataclass
class Plan:
    """plan.json: the rows that a finished job holds, and how to show them."""

    job: int = 0
    swept: dict[str, Any] = field(default_factory=dict)
    #: Empty until the job has seen its device, which on a cluster is when it starts.
    cases: list[PlannedCase] = field(default_factory=list)
    repeats: Annotated[int, Meta(le=MAX_REPEATS)] = 1
    columns: Annotated[list[str], Meta(max_length=1000)] = field(default_factory=list)
    pivot: bool = False
    label: str = ""
    #: The timer, cache and regime that the config asks for.
    asked: str = ""
    #: The names of a size's dimensions.
    axes: list[str] = field(default_factory=list)
    #: By size: how often it occurs, for weighted totals.
    counts: dict[str, int] = field(default_factory=dict)
    #: The same for each count of tokens, where those have totals of their own.
    counts_by_tokens: dict[str, dict[str, int]] = field(default_factory=dict)
    #: The implementation that `fast_p` refers to, if that isn't the baseline.
    scored_against: str = ""
    #: Whether its functions lived in the caller's process, so that no command can run it again.
    in_process: bool = False
    #: The timer that each row had in the run that this one reproduces.
    timers: list[tuple[RowKey, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        rows = (len(case.params.get(impl, [""])) for case in self.cases for impl in case.impls)
        if self.repeats * sum(rows) > MAX_ROWS:
            raise BadInput(f"A job has at most {MAX_ROWS:,} rows. Use fewer sizes or repeats")

    def row_keys(self) -> Iterator[RowKey]:
        for repeat in range(self.repeats):
            for case in self.cases:
                yield from case.row_keys(repeat)
