"""Looks a job over in a worker before anything is timed: its cases, its device and its source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from runner.config.schema import Config
from runner.config.shared import saved_text
from runner.execute.workers import Workers
from runner.store.records import Plan, PlannedCase
from runner.workload import BadInput

_SURVEY_S = 600.0


@dataclass
class Survey:
    cases: list[PlannedCase]
    environment: dict[str, Any]

    def pinned_text(self, config: Config) -> str:
        """config.yaml with the sizes that this device got, so that it runs the same anywhere."""
        sizes = config.sizes
        if self.environment["hardware"]["device"] == "cpu" and sizes.cpu_shapes is not None:
            sizes = replace(sizes, shapes=sizes.cpu_shapes)
        return saved_text(replace(config, sizes=replace(sizes, cpu_shapes=None)))


def survey(workers: Workers, configs: Sequence[Config]) -> list[Survey]:
    """Raises BadInput if any of the jobs can't start."""
    # Jobs that name different code must not find each other's modules already imported.
    groups: dict[str, list[Config]] = defaultdict(list)
    for config in configs:
        groups[_code_of(config)].append(config)
    found = {code: iter(_survey_together(workers, group)) for code, group in groups.items()}
    return [next(found[_code_of(config)]) for config in configs]


def _code_of(config: Config) -> str:
    return repr((config.workload["_target_"], config.workload["impls"]))


def _survey_together(workers: Workers, configs: Sequence[Config]) -> list[Survey]:
    request = {"task": "survey", "configs": [asdict(config) for config in configs]}
    messages = list(workers.run(request, workers.scratch / "survey.log", _SURVEY_S))
    for message in messages:
        if "failure" in message:
            raise BadInput(message["failure"])
    return [
        Survey([PlannedCase(**case) for case in message["cases"]], message["environment"])
        for message in messages
    ]


def plan_of(config: Config, number: int, swept: dict[str, Any], cases: list[PlannedCase]) -> Plan:
    columns = [str(column) for column in config.workload["columns"]]
    return Plan(number, swept, cases, config.repeats, columns, config.workload["pivot"])
