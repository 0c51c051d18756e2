"""The workload: its keys, its cases and its rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch

from runner import BadInput, Case, Problem, Sizes, Skip, Workload, best_params, load_code

from ..common.options import Positive, Text, checks_options
from . import alone
from .job import QUANTIZED, Job
from .parts import modules_of, replacement
from .quantized import Quantized, TorchAO
from .rows import Row, UsersRow
from .runtimes import RUNTIMES
from .sources import OwnModel, Pretrained, Source
from .swap import Swap


class Model(Workload):
    compiles_ahead = False

    @checks_options
    def __init__(
        self,
        model: Text = "auto",
        weights: Literal["auto", "trained", "random"] = "auto",
        layers: Positive | None = None,
        runtime: Literal["auto", "eager", "graph", "compiled"] = "auto",
        text: Text | None = None,
        remote_code: bool = False,
        part: Text | None = None,
        swap: dict[str, dict[str, Any]] | None = None,
        tuned: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.part, self._runtime = model, part, runtime
        self._options = weights, layers, text, remote_code
        self.swaps = {name: dict(_flat(parts)) for name, parts in (swap or {}).items()}
        self.tuned = dict(_flat(tuned or {}))
        if text and not Path(text).is_file():
            raise BadInput(f"There is no file {text}. Correct workload.text.")
        if part and self.swaps:
            raise BadInput(
                "workload.part times a part alone, and swap the whole model. Choose one."
            )
        swapped = {part for parts in self.swaps.values() for part in parts}
        if unused := sorted(self.tuned.keys() - swapped):
            raise BadInput(f"No workload.swap replaces {unused[0]}, so it can't be tuned.")

    @cached_property
    def job(self) -> Job:
        source: Source
        if ".py:" not in self.model:
            usual = "llama_8b" if self.device.type == "cuda" else "tiny"
            source = Pretrained(usual if self.model == "auto" else self.model, *self._options)
        elif self._options != ("auto", None, None, False):
            raise BadInput(
                "Your function builds the model, so weights, layers and text don't apply."
            )
        else:
            source = OwnModel(self.model)
        # `auto` means another model on another device, so a saved run names its own.
        is_named = source.pinned or (isinstance(source, Pretrained) and not source.location)
        self.pinned = {"model": source.pinned or source.name} if is_named else {}  # type: ignore[union-attr]
        return Job(source, self.device, self.precision, self.seed)

    @property
    def runtime(self) -> str:
        usual = "compiled" if self.device.type == "cuda" else "eager"
        return usual if self._runtime == "auto" else self._runtime

    def problems(self, sizes: Sizes) -> Sequence[Problem]:
        source, self.job.mode = self.job.source, sizes.mode
        names = (
            ("prefill", "decode") if source.generates and sizes.mode == "forward" else ("forward",)
        )
        shapes = list(sizes.shapes)
        if isinstance(source, Pretrained) and not (
            source.generates or source.main_input != "pixel_values"
        ):
            shapes = list({shape[0]: shape for shape in reversed(shapes)}.values())[::-1]
        if source.longest and (length := max(shape[1] for shape in shapes)) > source.longest:
            raise BadInput(
                f"{self.model} takes up to {source.longest:,} tokens, not {length:,}. A size is "
                "batch x tokens, such as 1x128."
            )
        wholes = [Problem(shape, self.precision, name) for shape in shapes for name in names]
        if not self.part:
            return wholes
        return alone.part_problems(self.job, self.part, list(filter(self._has_room, wholes)))

    def _has_room(self, problem: Problem) -> bool:
        return problem.name != "decode" or problem.shape[1] != self.job.source.longest

    def implementations(self) -> Mapping[str, Any]:
        if self.part:
            return {"module": alone.own_forward, "compiled": alone.Compiled()}
        rows: dict[str, Any] = {name: Row(self.job, name) for name in RUNTIMES}
        if self.precision in QUANTIZED:
            rows["ours"] = Quantized(self.job, self.runtime)
            if find_spec("torchao"):
                rows["torchao"] = TorchAO(self.job, self.runtime)
        tuned = {part: best_params(run) for part, run in self.tuned.items()}
        for name, parts in self.swaps.items():
            if name in rows:
                raise BadInput(f"The workload already has a row '{name}'. Rename your swap.")
            if isinstance(self.job.source, Pretrained):
                skeleton = self.job.source.skeleton(torch.float32)
                for part in parts:
                    modules_of(skeleton, part)
            makers = {part: replacement(reference) for part, reference in parts.items()}
            rows[name] = partial(Swap, self.job, self.runtime, makers, tuned)
        return rows

    def adopt_solution(self, reference: str) -> Any:
        if self.part:
            return partial(alone.Replacement, replacement(reference))
        return partial(UsersRow, self.job, self.runtime, load_code(reference))

    def case(self, problem: Problem) -> Case:
        if self.part and isinstance(problem, alone.PartProblem):
            return alone.part_case(self.job, self.part, problem)
        if not self._has_room(problem):
            raise Skip("the context is the model's longest, which leaves no room for a token")
        return self.job.case(problem)


def _flat(tree: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, str]]:
    """A pattern such as `mlp.down_proj` arrives as nested keys."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{start}{key}.")
        else:
            yield f"{start}{key}", str(value)
