"""KernelBench problems: a file's `Model` against solutions' `ModelNew`."""

from __future__ import annotations

import ast
import gc
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from runner import BadInput, Call, Case, Findings, Implementation, Problem, Sizes, Workload
from runner.importing import import_file

from .common.closeness import Rule, compare, updated_by
from .common.options import Limit, checks_options
from .common.problem_files import attribute, existing_path, in_order

WEIGHTS_SEED = 42
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 1e-2}
_SOLUTION = "ModelNew"


@dataclass
class _OpenProblem:
    """All that the running problem holds on the device."""

    name: str
    module: ModuleType
    reference: Module | None = None
    mutates: tuple[int, ...] = ()
    models: dict[Implementation, Module] = field(default_factory=dict)


class KernelBench(Workload):
    scored_against = "model"

    @checks_options
    def __init__(
        self, problem: str | None = None, tolerance: Limit | None = None, fixed_range: bool = False
    ) -> None:
        path = existing_path("workload.problem", problem, "a problem's .py file, or a folder")
        files = in_order(list(path.glob("[!_.]*.py")), path) if path.is_dir() else [path]
        if not files or files[0].suffix != ".py":
            raise BadInput(
                f"workload.problem: {path} is no .py file and has none directly in it. "
                "Name a problem, or one level's folder."
            )
        self.files = {file.stem: file for file in files}
        self.tolerance, self.fixed_range = tolerance, fixed_range
        self.open: _OpenProblem | None = None

    def problems(self, sizes: Sizes) -> list[Problem]:
        if sizes.shapes:
            raise BadInput("A KernelBench problem's file sets its sizes. Leave out `sizes`.")
        return [Problem((), self.precision, name) for name in self.files]

    def implementations(self) -> dict[str, Implementation]:
        return {"model": _Model(self, None, "Model")}

    def adopt_solution(self, reference: str) -> Implementation | None:
        if Path(reference).is_absolute() and Path(reference).is_dir():
            return _Model(self, Path(reference), _SOLUTION)
        location, _, name = reference.rpartition(":")
        if not location:
            raise BadInput(f"{reference} is no folder. Name one, or write file.py:{_SOLUTION}.")
        file = Path(location)
        if file.suffix != ".py" or not file.is_file() or not _is_model(file, name):
            return None
        if len(self.files) > 1:
            raise BadInput(
                f"{file.name} solves one problem, and there are {len(self.files)}. Name a folder "
                "with a solution for each, under the problem's file name."
            )
        return _Model(self, file, name)

    def case(self, problem: Problem) -> Case:
        if not self.open or self.open.name != problem.name:
            self.open = None
            gc.collect()  # Models with hooks refer to themselves.
            file = self.files[problem.name]
            self.open = _OpenProblem(problem.name, import_file(file, file.parent))
        # Drawing gigabytes on the host would take seconds for every set.
        with self.device:
            inputs = [self.placed(value) for value in attribute(self.open.module, "get_inputs")()]
        if self.open.reference is None:
            reference = self.build(attribute(self.open.module, "Model"), self.open.module)
            # With copies of the buffers, as the solutions' must start from the same values.
            buffers = {name: buffer.clone() for name, buffer in reference.named_buffers()}
            trial = partial(torch.func.functional_call, reference, buffers)
            self.open.mutates = updated_by(lambda *given: trial(given), inputs)
            self.open.reference = reference
        torch.set_grad_enabled(problem.mode != "forward")
        for index, value in enumerate(inputs if problem.mode != "forward" else ()):
            if isinstance(value, Tensor) and index not in self.open.mutates:
                value.requires_grad_(value.is_floating_point())
        return Case(
            inputs=tuple(inputs),
            mutates=self.open.mutates,
            fixed_range=self.fixed_range,
            reference=self.open.reference,
            compare=self.judge,
        )

    def placed(self, value: Any) -> Any:
        """Labels, indices and masks keep their type."""
        if not isinstance(value, Tensor):
            return value
        return value.detach().to(self.device, self.dtype if value.is_floating_point() else None)

    def build(self, model_class: Callable[..., Any], problem: ModuleType) -> Module:
        """On the host and in training mode, as the suite does."""
        with torch.no_grad():
            torch.manual_seed(WEIGHTS_SEED)
            arguments = [self.placed(value) for value in attribute(problem, "get_init_inputs")()]
            torch.manual_seed(WEIGHTS_SEED)
            model = model_class(*arguments)
            if not isinstance(model, Module):
                raise BadInput(f"{type(model).__name__} must be a torch.nn.Module.")
            return model.to(device=self.device, dtype=self.dtype)

    def judge(self, output: Any, expected: Any) -> Findings:
        limit = TOLERANCES[self.precision] if self.tolerance is None else self.tolerance
        rule = Rule(
            # In the suite's order, which makes rtol relative to the solution's value.
            close=lambda got, wanted: torch.isclose(wanted, got, rtol=limit, atol=limit),
            limit=f"allclose at {limit:g}",
            infinities=(math.inf, -math.inf),
        )
        outputs, references = _named(output), _named(expected)
        if not references or not all(isinstance(value, Tensor) for value in references.values()):
            raise BadInput("The problem's Model must return a tensor, or a tuple of them.")
        if len(outputs) != len(references):
            return Findings(wrong=f"Returned {len(outputs)} outputs, not {len(references)}.")
        return compare(outputs, references, rule)


class _Model(Implementation):
    """A class in a file, in a folder's file of the problem's name, or in the problem's own."""

    def __init__(self, workload: KernelBench, place: Path | None, name: str) -> None:
        self.workload, self.place, self.name = workload, place, name

    def bind(self, problem: Problem, case: Case) -> Call:
        running = self.workload.open
        assert running
        if self not in running.models:
            model_class = attribute(self.module(running), self.name)
            running.models[self] = self.workload.build(model_class, running.module)
        return Call(partial(running.models[self], *case.inputs), module=running.models[self])

    def module(self, running: _OpenProblem) -> ModuleType:
        if not self.place:
            return running.module
        file = self.place / f"{running.name}.py" if self.place.is_dir() else self.place
        if not file.is_file():
            raise BadInput(f"Not solved: there is no {file}.")
        # The suite runs a solution among the problem's names, and some rely on them.
        names = vars(running.module).items()
        given = {key: value for key, value in names if key[:2] != "__" and key != self.name}
        return import_file(file, file.parent, given)


def _named(output: Any) -> dict[str, Any]:
    if isinstance(output, tuple | list):
        return {f"Output {index}": value for index, value in enumerate(output)}
    return {"The output": output}


def _is_model(file: Path, name: str) -> bool:
    """Told from the text, as importing a solution may compile for minutes, or crash."""
    try:
        statements = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError):
        return True  # Its own rows will say where.
    for node in statements:
        if isinstance(node, ast.ClassDef) and node.name == name:
            return not any(ast.unparse(base).endswith("Implementation") for base in node.bases)
    return name == _SOLUTION
