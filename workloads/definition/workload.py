"""The workload: each definition's reference against solutions, at each of its shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

import msgspec
import torch

from runner import BadInput, Call, Case, Implementation, Problem, Sizes, Workload

from ..common.closeness import updated_by
from ..common.options import Limit, checks_options
from ..common.problem_files import attribute, existing_path
from .axes import shape_of
from .catalog import Entry, json_files, read_entries
from .formats import Solution, read
from .inputs import load_stored, make_inputs
from .judging import judge, rule_of
from .sources import entry_function, reference_module

_PRECISIONS = {
    "float4": "fp4",
    "float8": "fp8",
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
}


@dataclass
class _OpenEntry:
    """All that the running case holds on the device."""

    entry: Entry
    module: ModuleType
    stored: dict[str, torch.Tensor]
    mutates: tuple[int, ...] | None = None

    @property
    def reference(self) -> Callable[..., Any]:
        return partial(_without_gradients, attribute(self.module, "run"))


class Definitions(Workload):
    scored_against = "reference"

    @checks_options
    def __init__(
        self,
        path: str | None = None,
        suite: Literal["auto", "flashinfer", "sol"] = "auto",
        atol: Limit | None = None,
        rtol: Limit | None = None,
        matched_ratio: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None,
        zero_outputs: bool = False,
        fixed_range: bool = False,
    ) -> None:
        place = existing_path("workload.path", path, "a definition's .json file, or a folder")
        limits = {"max_atol": atol, "max_rtol": rtol, "required_matched_ratio": matched_ratio}
        self.overrides = {key: value for key, value in limits.items() if value is not None}
        self.zero_outputs, self.fixed_range = zero_outputs, fixed_range
        entries, self.unreadable = read_entries(place)
        self.entries = {
            (entry.name, entry.shape): entry if suite == "auto" else replace(entry, suite=suite)
            for entry in entries
        }
        self.open: _OpenEntry | None = None

    def problems(self, sizes: Sizes) -> list[Problem]:
        problems = [Problem(e.shape, _precision(e), e.name) for e in self.entries.values()]
        if not sizes.shapes:
            return problems + [Problem((), self.precision, name) for name in self.unreadable]
        known = {problem.shape: "x".join(map(str, problem.shape)) for problem in problems}
        if strangers := ["x".join(map(str, shape)) for shape in sizes.shapes if shape not in known]:
            raise BadInput(
                f"`sizes` picks among the files' shapes, and none is {strangers[0]}. "
                f"They start with {', '.join([*known.values()][:8])}."
            )
        wanted = set(sizes.shapes)
        return [problem for problem in problems if problem.shape in wanted]

    def implementations(self) -> dict[str, Implementation]:
        return {"reference": _Reference(self)}

    def adopt_solution(self, reference: str) -> Implementation | None:
        place = Path(reference)
        if ":" in reference and not (place.is_absolute() and place.exists()):
            return None
        if not place.is_dir() and not (place.is_file() and place.suffix == ".json"):
            raise BadInput(f"{place} is no .json file or folder. Name one, or file.py:function.")
        return _Solutions(self, place)

    def case(self, problem: Problem) -> Case:
        entry = self.entries.get((problem.name, problem.shape))
        if not self.open or self.open.entry is not entry:
            self.open = None
        if not entry:
            raise BadInput(self.unreadable[problem.name])
        rule = rule_of(entry, self.overrides)
        running = self.open = self.open or _OpenEntry(
            entry, reference_module(entry.definition), load_stored(entry, self.device)
        )
        inputs, of_a_kind = make_inputs(entry, running.module, running.stored, self.device)
        if running.mutates is None:
            running.mutates = updated_by(running.reference, inputs)
        by_rule = partial(judge, entry.definition, rule)
        return Case(
            inputs=tuple(inputs),
            mutates=running.mutates,
            fixed_range=self.fixed_range or of_a_kind,
            reference=running.reference,
            compare=by_rule,
        )


class _Reference(Implementation):
    def __init__(self, workload: Definitions) -> None:
        self.workload = workload

    def bind(self, problem: Problem, case: Case) -> Call:
        assert self.workload.open
        return Call(partial(self.workload.open.reference, *case.inputs))


class _Header(msgspec.Struct):
    definition: str


class _Solutions(Implementation):
    """A solution's JSON file, or a folder with one for each definition."""

    def __init__(self, workload: Definitions, place: Path) -> None:
        self.workload, self.place = workload, place
        #: By definition, as are the next two.
        self.files: dict[str, list[Path]] = defaultdict(list)
        self.built: dict[str, tuple[Callable[..., Any], bool]] = {}
        #: Kept so that a long build doesn't fail anew at every shape.
        self.failures: dict[str, str] = {}

    def load(self) -> None:
        self.files.clear()
        if not self.place.is_dir():
            self.files[read(self.place, Solution).definition].append(self.place)
            return
        for file in json_files(self.place):
            name = file.stem  # If it can't be read, that definition's rows will say why.
            with suppress(BadInput):
                name = read(file, _Header).definition
            self.files[name].append(file)

    def bind(self, problem: Problem, case: Case) -> Call:
        assert self.workload.open
        entry, device = self.workload.open.entry, self.workload.device
        name = entry.definition.name
        if name in self.failures:
            raise BadInput(self.failures[name])
        if name not in self.built:
            try:
                self.built[name] = self.build(name)
            except BadInput as error:
                self.failures[name] = str(error)
                raise
        function, takes_outputs = self.built[name]
        if not takes_outputs:
            return Call(partial(_without_gradients, function, *case.inputs))
        specs = entry.definition.outputs.values()
        layouts = [(shape_of(spec, entry.axes), spec.torch_dtype) for spec in specs]
        allocate = torch.zeros if self.workload.zero_outputs else torch.empty

        def run() -> list[torch.Tensor]:
            # Allocated in the call, where the runner guards them and looks for unwritten parts.
            outputs = [allocate(shape, dtype=dtype, device=device) for shape, dtype in layouts]
            _without_gradients(function, *case.inputs, *outputs)
            return outputs

        return Call(run)

    def build(self, name: str) -> tuple[Callable[..., Any], bool]:
        files = self.files.get(name, [])
        if not files:
            raise BadInput(f"Not solved: no solution in {self.place} has the definition '{name}'.")
        if len(files) > 1:
            raise BadInput(f"{files[0]} and {files[1]} both solve '{name}'. Name them apart.")
        solution = read(files[0], Solution)
        function = entry_function(solution, self.workload.device)
        return function, solution.spec.destination_passing_style


def _without_gradients(function: Callable[..., Any], *arguments: Any) -> Any:
    with torch.no_grad():
        return function(*arguments)


def _precision(entry: Entry) -> str:
    """The narrowest float type among the input tensors."""
    types = [spec.dtype for spec in entry.definition.inputs.values() if spec.shape is not None]
    found = (short for name, short in _PRECISIONS.items() if any(t.startswith(name) for t in types))
    return next(found, types[0] if types else "all")
