"""The cases of `workload.part`: one part of a model, on what the model feeds it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode

from runner import BadInput, Call, Case, Implementation, Problem

from .job import Job
from .parts import Kind, kinds_in, modules_of, snapshot
from .sources import Pretrained

#: What the calls that are kept for one case may take.
_MOST_BYTES = 2**30
_MOST_CALLS = 64


@dataclass(frozen=True)
class PartProblem(Problem):
    """One kind of call, in the first case of the model that has it."""

    phase: str = field(default="", kw_only=True)
    model_size: tuple[int, ...] = field(default=(), kw_only=True)
    #: Among the kinds of that case.
    index: int = field(default=0, kw_only=True)


def part_problems(job: Job, part: str, wholes: Sequence[Problem]) -> list[PartProblem]:
    problems: dict[object, PartProblem] = {}
    for whole, kinds in zip(wholes, _kinds_without_data(job, part, wholes), strict=True):
        title = f"{whole.name} {whole.shape[0]}x{whole.shape[1]}"
        for index, kind in enumerate(kinds):
            # Decoding has the same shapes at any context, but attention reads more of its cache.
            name = f"{title if len({w.shape for w in wholes}) > 1 else whole.name} {kind.name}"
            name += f" {index}" if (name, kind.size) in problems else ""
            place = {"phase": whole.name, "model_size": whole.shape, "index": index}
            problems[name, kind.size] = PartProblem(
                kind.size,
                job.own_precision,
                name,
                occurs={title: kind.count},
                **place,  # type: ignore[arg-type]
            )
    if not problems:
        raise BadInput(f"The model never calls its {part}. Choose another workload.part.")
    return list(problems.values())


def _kinds_without_data(job: Job, part: str, wholes: Sequence[Problem]) -> Iterator[list[Kind]]:
    """Planning must allocate nothing on the device."""
    if isinstance(job.source, Pretrained):
        model = job.source.skeleton(job.dtype)
    else:
        model = job.source.build(torch.device("cpu"), job.dtype).to("meta")
    for whole in wholes:
        phase = job.phase(whole.name, whole.shape, model)
        inputs = phase.draw()
        # Libraries leave out their checks of values when they see fake tensors.
        with FakeTensorMode(allow_non_fake_inputs=True):
            kinds = kinds_in(phase, inputs, modules_of(model, part))
        yield kinds


def part_case(job: Job, part: str, problem: PartProblem) -> Case:
    """The job's own seed gets the call with the largest values, and later sets any of them."""
    torch.set_grad_enabled(problem.mode != "forward")
    opened = job.open(problem.phase, problem.model_size)
    if part not in opened.built:
        with torch.random.fork_rng([]):
            torch.manual_seed(job.seed)
            each = 8 * problem.model_size[0] * problem.model_size[1] * problem.shape[-1]
            keeps = min(max(_MOST_BYTES // each, 1), _MOST_CALLS)
            opened.built[part] = kinds_in(
                opened.phase, opened.phase.draw(), modules_of(job.stock, part), keeps
            )
    calls = opened.built[part][problem.index].calls
    module, is_first = calls[0][0], torch.initial_seed() == job.seed
    inputs = snapshot(calls[0 if is_first else int(torch.randint(len(calls), ()))][1])
    given: dict[Any, Any] = dict(enumerate(inputs.args, 1)) | inputs.kwargs
    floats = {k: v for k, v in given.items() if isinstance(v, Tensor) and v.is_floating_point()}
    main = next(iter(floats), None)
    if main is not None and 0 not in floats[main].stride():
        if not is_first:  # No two sets are then equal, however few calls there are.
            floats[main].mul_(0.8 + 0.15 * float(torch.rand(())))
        floats[main].requires_grad_(problem.mode != "forward")
    return Case(
        inputs=(module, *inputs.args),
        kwargs=inputs.kwargs,
        constant=(0,),
        # Masks, positions and caches only make sense as they are.
        fixed_range=tuple(key for key in given if key != main),
        reference=own_forward,
    )


def own_forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return module.forward(*args, **kwargs)


class Compiled(Implementation):
    def load(self) -> None:
        self._forward = torch.compile(own_forward, dynamic=False)

    def bind(self, problem: Problem, case: Case) -> Call:
        return Call(lambda: self._forward(*case.inputs, **case.kwargs))


class Replacement(Implementation):
    def __init__(self, make: Callable[..., Callable[..., Any]], /, **params: Any) -> None:
        self._forward = cache(lambda: make(**params))

    def load(self) -> None:
        self._forward()

    def bind(self, problem: Problem, case: Case) -> Call:
        forward = self._forward()
        return Call(lambda: forward(*case.inputs, **case.kwargs))
