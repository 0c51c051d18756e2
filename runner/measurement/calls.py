"""A call as the timers see it, with or without inputs of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from runner.measurement import trees
from runner.measurement.gradients import Differentiated, Slot, WithGradients
from runner.measurement.guarded import Guarded
from runner.measurement.inputs import InputSet
from runner.workload import Call, Case

#: How an implementation, or the reference, is bound to a case's inputs.
Bind = Callable[[Case], Call]


@dataclass
class Outcome:
    """A copy of all that one call produced, taken as soon as it returned."""

    output: Any
    #: The inputs that the case lets it update, by position or keyword.
    updated: dict[Any, Any]
    gradients: dict[trees.Path, Tensor | None]
    #: The classes of tensors and containers in the output that could compute it on demand.
    classes: set[type]
    #: Which of the output's tensors are in the memory of an input that it may not update.
    aliases: set[int]
    #: Whether it is the first since `bind`.
    is_first: bool

    @property
    def parts(self) -> list[Any]:
        return [self.output, self.updated, self.gradients]

    @property
    def nbytes(self) -> int:
        return trees.total_bytes(self.parts)


@dataclass(eq=False)
class BareCall:
    """A function that runs on whatever it closes over, and whose output nobody checks."""

    run: Callable[[], Any]
    #: What must come before each run, untimed. A call that has any can't be run in a loop.
    resets: list[Callable[[], object]] = field(default_factory=list)
    #: The buffers that a warm cache should hold, beyond what running the call leaves there.
    buffers: list[Tensor] = field(default_factory=list)
    #: What a timer has made of this call, such as a CUDA graph.
    captured: Any = None

    def reset(self) -> None:
        for step in self.resets:
            step()

    def once(self) -> Any:
        self.reset()
        return self.run()

    def withhold(self) -> Callable[[], None]:
        return lambda: None

    def keep(self, returned: Any) -> Outcome | None:
        return None

    def poison(self, returned: Any) -> None:
        pass


class BoundCall(BareCall):
    """An implementation bound to its own copy of one set of inputs."""

    def __init__(
        self,
        bind: Bind,
        inputs: InputSet,
        constant: Guarded,
        mode: str,
        slots: set[Slot] | None = None,
    ) -> None:
        self.inputs, self.constant = inputs, constant
        self.copy = copy = inputs.varying.copy()
        self.call = bind(inputs.case_with(copy, constant))
        self.mutated = mutated = copy.places_of(inputs.case.mutates)
        self.weights: Mapping[Slot, Tensor] = {}
        self.kept = 0
        run = self.call.run
        steps: list[Callable[[], object]] = []
        if mutated:
            steps.append(lambda: copy.restore(inputs.varying, mutated))
            # An update in place also ties an input to that run's autograd graph.
            updated = trees.tensors_in([copy.inputs[key] for key in inputs.case.mutates])
            steps += [tensor.detach_ for tensor in updated if not tensor.requires_grad]
        if mode != "forward":
            passes = Differentiated(
                run,
                copy.inputs | constant.inputs,
                inputs.seed,
                set() if slots is None else slots,
                inputs.output_keys,
            )
            self.weights = passes.weights
            run = passes.both if mode == "both" else passes.backward
            steps += [passes.forward] if mode == "backward" else []
        super().__init__(run, steps, [*copy.buffers, *constant.buffers])

    def withhold(self) -> Callable[[], None]:
        return self.copy.withhold()

    def keep(self, returned: Any) -> Outcome:
        """Copy on the current stream, as a model's next layer would read it."""
        if torch.cuda.is_initialized() and any(buffer.is_cuda for buffer in self.buffers):
            produced = [returned, *map(self.copy.inputs.get, self.inputs.case.mutates)]
            if any(tensor.is_cpu for tensor in trees.dense_tensors(produced)):
                torch.cuda.current_stream().synchronize()  # A copy to the host may be under way.
        outcome = self.outcome(returned, _copy)
        if self.call.samples is None:  # A protocol may report on its last output.
            self.poison(returned)
        return outcome

    def outcome(self, returned: Any, take: Callable[[Tensor], Tensor]) -> Outcome:
        output, gradients = returned if isinstance(returned, WithGradients) else (returned, {})
        updated = {key: self.copy.inputs[key] for key in self.inputs.case.mutates}
        may_share = {tensor.untyped_storage().data_ptr() for tensor in trees.dense_tensors(updated)}
        aliases = {
            index
            for index, tensor in enumerate(trees.dense_tensors(output))
            if self.is_input(tensor) and tensor.untyped_storage().data_ptr() not in may_share
        }
        self.kept += 1
        classes = open_classes(output)
        output, updated, gradients = trees.map_tensors(take, [output, updated, gradients])
        return Outcome(output, updated, gradients, classes, aliases, self.kept == 1)

    def poison(self, returned: Any) -> None:
        """Set every bit of an output, which makes floats NaN.

        The allocator hands freed memory to the next call. If a right answer were left there, a
        kernel that skips a tile would pass.
        """
        weights = {tensor.untyped_storage().data_ptr() for tensor in self.weights.values()}
        with torch.inference_mode():
            for tensor in trees.dense_tensors(returned):
                if not (self.is_input(tensor) or tensor.untyped_storage().data_ptr() in weights):
                    trees.bits(tensor).fill_(-1)

    def is_input(self, tensor: Tensor) -> bool:
        return self.copy.holds(tensor) or self.constant.holds(tensor)

    def damage(self) -> str:
        """What the runs so far did to memory that isn't theirs to write."""
        self.copy.restore(self.inputs.varying, self.mutated)
        return self.copy.damage(self.inputs.varying) or self.constant.damage(self.inputs.constant)

    def release(self) -> None:
        """Free the memory now, whoever still refers to this."""
        vars(self).clear()


def open_classes(value: Any) -> set[type]:
    values = (item for _, item in trees.walk(value))
    open_ones = (v for v in values if isinstance(v, Tensor | Mapping) and not isinstance(v, dict))
    return set(map(type, open_ones)) - {Tensor, torch.nn.Parameter}


def _copy(tensor: Tensor) -> Tensor:
    is_opaque = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor if is_opaque else trees.plain(tensor).clone()
