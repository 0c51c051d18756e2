"""The typed schema of one job."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import msgspec

from runner.config.sizes import Shape, parse_shapes
from runner.policies import POLICIES, Policy
from runner.secrets import revealed

PRECISIONS = (
    *("fp64", "fp32", "tf32", "fp16", "fp16_acc16", "bf16"),
    *("fp8", "fp8_fast", "int8", "nvfp4", "all"),
)
# Listed, and not imported, as that would load torch.
_TIMER_MODULES = iter_modules([str(Path(__file__).parents[1] / "measurement/timing/timers")])
TIMERS = ("auto", *(module.name for module in _TIMER_MODULES if module.name[0] != "_"))
CACHE_MODES = ("cold", "warm")
MODES = ("forward", "backward", "both")


@dataclass
class SizesConfig:
    shapes: Any = field(default_factory=list)
    cpu_shapes: Any = None
    params: dict[str, Any] = field(default_factory=dict)
    #: How often each shape occurs, for weighted totals.
    counts: list[int | None] = field(default_factory=list)
    #: The same by size, for each count of tokens that has a total of its own.
    counts_by_tokens: dict[str, dict[str, int]] = field(default_factory=dict)


class WorkloadKeys(msgspec.Struct):
    """The keys under `workload` that the runner reads. Any other goes to the constructor."""

    name: str = ""
    _target_: str = ""
    axes: list[str] = []
    precisions: list[str] = []
    impls: dict[Any, Any] = {}
    expect: dict[Any, Any] = {}
    columns: list[str] = []
    pivot: bool = False
    paths: list[str] = []


#: The runner reads these too. A config has them only where they are set.
SELECTION_KEYS = ("params", "baseline", "only")


def workload_defaults() -> dict[str, Any]:
    return msgspec.structs.asdict(WorkloadKeys())


def _key(default: Any, about: str) -> Any:
    return field(default=default, metadata={"about": about})


@dataclass
class Config:
    workload: dict[str, Any] = field(default_factory=workload_defaults)
    precision: str = "fp32"
    device: str = "auto"
    sizes: SizesConfig = field(default_factory=SizesConfig)
    #: `policy`, and that policy's keys.
    iterations: dict[str, Any] = field(default_factory=lambda: {"policy": "adaptive"})
    timer: str = _key("auto", ", ".join(TIMERS))
    cache: str = _key("cold", "cold evicts a call's data from the cache first; warm doesn't")
    mode: str = _key("forward", "The pass to time: forward, backward or both")
    seed: int = _key(0, "Seed of the inputs")
    repeats: int = _key(1, "Fresh processes per case, up to 10,000")
    timeout: float = _key(600.0, "Seconds per case, with loading and tuning")
    trace: bool = _key(False, "Save a Chrome trace of one call under artifacts/")
    counters: bool = _key(False, "Add Nsight Compute's counters to each row")
    label: str = _key("", "A name for the run, in tables, reports and history")
    parallel: str = _key("1", "Jobs at once, one per GPU: a count, or all")
    env: dict[str, str] = field(default_factory=dict)
    out: str = _key("outputs", "Folder that gets the run directory")
    sweep: dict[str, Any] = field(default_factory=dict)
    #: The checkout that the config's file is in, whose packages come before installed ones.
    checkout: str = ""
    #: The credentials that other keys refer to, by variable. They are never saved.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def variables(self) -> dict[str, str]:
        """What a worker's environment gets."""
        return revealed(self.env, self.secrets) | self.secrets

    @property
    def workload_options(self) -> dict[str, Any]:
        reserved = (*workload_defaults(), *SELECTION_KEYS)
        return {key: value for key, value in self.workload.items() if key not in reserved}

    def shapes_on(self, device_type: str) -> list[Shape]:
        on_cpu = device_type == "cpu" and self.sizes.cpu_shapes is not None
        shapes = self.sizes.cpu_shapes if on_cpu else self.sizes.shapes
        return parse_shapes(shapes, self.workload["axes"])

    @property
    def policy(self) -> Policy:
        keys = dict(self.iterations)
        return POLICIES[keys.pop("policy")](**keys)
