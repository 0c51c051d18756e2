"""What a run directory records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from runner.workload import BadInput

FORMAT = 1
MAX_REPEATS = 10_000
#: Of one job, counting each repeat.
MAX_ROWS = 1_000_000

#: Ends the name in the key of a remeasured row.
AGAIN = "\n(again)"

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
    OK = "ok"
    SKIPPED = "skipped"
    WRONG = "wrong"
    ERROR = "error"
    OOM = "oom"
    TIMEOUT = "timeout"
    CRASHED = "crashed"

    __str__ = str.__str__


class RowKey(NamedTuple):
    """Names one row within a job."""

    precision: str
    size: str
    case: str
    impl: str
    repeat: int

    @property
    def case_name(self) -> str:
        return f"{self.precision} {self.size} {self.case}"


_Four = Meta(min_length=4, max_length=4)
_Logs = Annotated[list[Annotated[float, Meta(ge=-100, le=100)]], _Four]
_Sums = Annotated[list[Annotated[float, Meta(ge=-1e9, le=1e9)]], _Four]


@dataclass
class Pace:
    """How a row's time on a CPU went with that of three rulers, which are pieces of fixed work."""

    #: Names the rulers' version.
    rulers: str
    #: The mean logarithm of the call's own time in seconds, and then of each ruler's.
    means: _Logs
    #: The sums of the products of those four logarithms' deviations.
    scatter: Annotated[list[_Sums], _Four]


@dataclass
class Row:
    """One line of results.jsonl: one implementation, on one case, in one process."""

    workload: str
    precision: str
    device: str
    size: str
    impl: str
    status: Status
    #: The implementation's keyword arguments, as JSON.
    params: str = ""
    #: Whether it is a leader's second measurement, which takes the place of its first.
    remeasured: bool = False
    case: str = ""
    repeat: int = 0
    device_name: str = ""
    #: The implementation that speed-ups are measured against.
    baseline: str = ""
    reason: str = ""
    mode: str = "forward"
    timer: str = ""
    cache: str = ""
    #: How a cold cache was made. Empty in a row whose whole cache was overwritten.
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
    #: Series of equal length: time_s, clock_mhz, power_w and temperature_c.
    telemetry: dict[str, list[float | None]] = field(default_factory=dict)
    stages_s: dict[str, list[float]] = field(default_factory=dict)
    #: Paths relative to the job's directory.
    artifacts: list[str] = field(default_factory=list)
    pace: Pace | None = None

    @property
    def name(self) -> str:
        """As the plan has it."""
        return self.impl + self.params

    @property
    def key(self) -> RowKey:
        name = self.name + AGAIN * self.remeasured
        return RowKey(self.precision, self.size, self.case, name, self.repeat)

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

    def key(self, impl: str, repeat: int) -> RowKey:
        return RowKey(self.precision, self.size, self.case, impl, repeat)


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
    #: By size: how often it occurs, for weighted totals.
    counts: dict[str, int] = field(default_factory=dict)
    #: By case: the timer and cache of the run that this one reproduces.
    methods: dict[str, tuple[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.repeats * sum(len(case.impls) for case in self.cases) > MAX_ROWS:
            raise BadInput(f"A job has at most {MAX_ROWS:,} rows. Use fewer sizes or repeats")

    def row_keys(self) -> Iterator[RowKey]:
        for repeat in range(self.repeats):
            for case in self.cases:
                for impl in case.impls:
                    yield case.key(impl, repeat)
