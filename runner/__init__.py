"""A GPU benchmark runner driven by YAML. The names exported here are the whole Python API."""

from runner.api import bench, best_params, compare, load, load_code, measure, run
from runner.workload import (
    BadInput,
    Call,
    Case,
    Findings,
    Implementation,
    Problem,
    Sizes,
    Skip,
    Workload,
    cache_dir,
    progress,
    stage,
)

__all__ = [
    "BadInput",
    "Call",
    "Case",
    "Findings",
    "Implementation",
    "Problem",
    "Sizes",
    "Skip",
    "Workload",
    "bench",
    "best_params",
    "cache_dir",
    "compare",
    "load",
    "load_code",
    "measure",
    "progress",
    "run",
    "stage",
]
