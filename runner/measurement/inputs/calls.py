"""A call as the timers see it, with or without inputs of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runner.measurement.inputs import trees
from runner.measurement.inputs.gradients import Differentiated, Slot, WithGradients
from runner.measurement.inputs.guarded import Guarded, without_repeats
from runner.measurement.inputs.modules import ModuleState
from runner.measurement.inputs.objects import Structure
from runner.measurement.inputs.seeds import seed_all
from runner.measurement.inputs.sets import InputSet
from runner.workload import Call, Case

#: How an implementation, or the reference, is bound to a case's inputs.
Bind = Callable[[Case], Call]

#: Keeps a call's random numbers apart from those that its inputs were drawn from.
_CALL_SEED_OFFSET = 0x5851F42D


@dataclass(frozen=True)
class Effects:
    """What a call of this case does besides returning, as the reference has shown."""

    mode: str = "forward"
    #: The inputs that it updates, by position or keyword.
    updates: tuple[Any, ...] = ()
    draws_random_numbers: bool = False
    state: ModuleState = field(default_factory=ModuleState)
    #: The keys of the dicts in its output, in their order.
    output_keys: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """A copy of all that one call produced, taken as soon as it returned."""

    output: Any
    #: The inputs that it may update, by position or keyword.
    updated: dict[Any, Any]
    #: Its module's buffers, by the reference's names.
    buffers: dict[str, Tensor]
    gradients: dict[trees.Path | str, Tensor | None]
    #: The classes of tensors and containers in the output that could compute it on demand.
    classes: set[type]
    #: How many of the output's tensors are in the memory of an input that it may not update.
    aliases: int
    #: Whether it is the first since `bind`.
    is_first: bool

    @property
    def parts(self) -> list[Any]:
        return [self.output, self.updated, self.buffers, self.gradients]

    @property
    def nbytes(self) -> int:
        return trees.total_bytes([part for part in self.parts if part is not None])


@dataclass(eq=False)
class BareCall:
    """A function that runs on whatever it closes over, and whose output nobody checks."""

    run: Callable[[], Any]
    #: What must come before each run, untimed. A call that has any can't be run in a loop.
    resets: list[Callable[[], object]] = field(default_factory=list)
    #: The buffers that a warm cache should hold, beyond what running the call leaves there.
    buffers: list[Tensor] = field(default_factory=list)
    #: Comes before the resets. It is apart from them, as a CUDA graph can't hold it.
    reseed: Callable[[], object] | None = None

    @property
    def can_loop(self) -> bool:
        return not (self.resets or self.reseed)

    def reset(self, reseed: bool = True) -> None:
        if reseed and self.reseed:
            self.reseed()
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


class Binder:
    """Binds one implementation to set after set. It has its own copy of the constant inputs."""

    def __init__(self, bind: Bind, effects: Effects, device: torch.device) -> None:
        self.bind, self.effects, self.device = bind, effects, device
        self._constant: tuple[Guarded, Guarded] | None = None
        self._state = effects.state
        self._slots: set[Slot] = set()

    def __call__(self, inputs: InputSet, copy: Guarded | None = None) -> BoundCall:
        if not self._constant or self._constant[0] is not inputs.constant:
            self._constant = inputs.constant, inputs.constant.copy()
        copy, constant = copy or inputs.varying.copy(), self._constant[1]
        call = self.bind(inputs.case_with(copy, constant))
        if call.module is not None and call.module is not self._state.module:
            self._state = self.effects.state.found_in(call.module)
        passes = None
        if self.effects.mode != "forward":
            given, keys = copy.inputs | constant.inputs, self.effects.output_keys
            weights = self._state.weights
            passes = Differentiated(call.run, given, weights, inputs.seed, self._slots, keys)
        return BoundCall(self, call, inputs, copy, constant, self._state, passes)

    def close(self) -> None:
        self._constant = None
        self._state.reset()
        self.effects.state.reset()


class BoundCall(BareCall):
    """An implementation bound to its own copy of one set of inputs."""

    def __init__(
        self,
        binder: Binder,
        call: Call,
        inputs: InputSet,
        copy: Guarded,
        constant: Guarded,
        state: ModuleState,
        passes: Differentiated | None,
    ) -> None:
        self.effects, self.device = binder.effects, binder.device
        self.call, self.copy, self.constant = call, copy, constant
        self.state, self.passes, self.kept = state, passes, 0
        self._updated = {key: copy.inputs[key] for key in self.effects.updates}
        self._structure = Structure(list(self._updated.values())) if self._updated else None
        # An update in place also ties an input to that run's autograd graph.
        updated = (tensor for key, tensor in copy.tensors if key in self._updated)
        self._untie = [t.detach_ for t in updated if not (t.requires_grad or t._is_view())]
        run = call.run
        if passes:
            run = passes.both if self.effects.mode == "both" else passes.backward
        super().__init__(run, buffers=[*copy.buffers, *constant.buffers])
        self._start_from(inputs)

    def _start_from(self, inputs: InputSet) -> None:
        """No step refers to `self`, so that a call's memory is freed as soon as it is dropped."""
        self.inputs, self.resets = inputs, []
        if self._structure:
            restore = partial(self.copy.restore, inputs.varying, self._updated)
            self.resets += [self._structure.restore, restore]
            self.resets += self._untie
        if self.call.reset:
            self.resets.append(self.call.reset)
        if self.state.buffers:
            self.resets.append(self.state.reset)
        if self.passes and self.effects.mode == "backward":
            self.resets.append(self.passes.forward)
        if self.effects.draws_random_numbers:
            self.reseed = partial(seed_all, inputs.seed + _CALL_SEED_OFFSET, self.device)

    def refill(self, inputs: InputSet) -> None:
        """Write another set's values over its inputs, without binding again."""
        self.copy.overwrite(inputs.varying)
        if self.passes:
            self.passes.reseed(inputs.seed)
        self._start_from(inputs)

    def withhold(self) -> Callable[[], None]:
        return self.copy.withhold()

    def keep(self, returned: Any) -> Outcome:
        """Copy on the current stream, as a model's next layer would read it."""
        if self.device.type == "cuda" and any(
            tensor.is_cpu for tensor in trees.tensors_in([returned, *self._updated.values()])
        ):
            torch.cuda.current_stream().synchronize()  # A copy to the host may be under way.
        outcome = self.outcome(returned, _copy)
        if self.call.samples is None:  # A protocol may report on its last output.
            self.poison(returned)
        return outcome

    def outcome(self, returned: Any, take: Callable[[Tensor], Tensor]) -> Outcome:
        output, gradients = returned if isinstance(returned, WithGradients) else (returned, {})
        shared = [tensor for tensor in trees.dense_tensors(output) if self.is_input(tensor)]
        if shared and self._updated:
            updated = {t.untyped_storage().data_ptr() for t in trees.dense_tensors(self._updated)}
            shared = [t for t in shared if t.untyped_storage().data_ptr() not in updated]
        self.kept += 1
        classes, parts = open_classes(output), (output, self._updated, self.state.read(), gradients)
        output, updated, buffers, gradients = trees.map_tensors(take, parts)
        return Outcome(output, updated, buffers, gradients, classes, len(shared), self.kept == 1)

    def poison(self, returned: Any) -> None:
        """Set every bit of an output, which makes floats NaN.

        The allocator hands freed memory to the next call. If a right answer were left there, a
        kernel that skips a tile would pass.
        """
        others = [
            *self.state.read().values(),
            *(self.passes.incoming.values() if self.passes else ()),
        ]
        spared = {tensor.untyped_storage().data_ptr() for tensor in others}
        with torch.inference_mode():
            for tensor in map(trees.plain, filter(trees.is_dense, _results_in(returned))):
                if not (self.is_input(tensor) or tensor.untyped_storage().data_ptr() in spared):
                    without_repeats(trees.bits(tensor)).fill_(-1)

    def is_input(self, tensor: Tensor) -> bool:
        return self.copy.holds(tensor) or self.constant.holds(tensor)

    def damage(self) -> str:
        """What the runs so far did to memory that isn't theirs to write."""
        return (
            self.copy.damage(self.inputs.varying, self._updated)
            or self.constant.damage(self.inputs.constant)
            or (self.passes.damage() if self.passes else "")
        )


def open_classes(value: Any) -> set[type]:
    values = (item for _, item in trees.walk(value))
    open_ones = (v for v in values if isinstance(v, Tensor | Mapping) and not isinstance(v, dict))
    return set(map(type, open_ones)) - {Tensor, torch.nn.Parameter}


def _results_in(value: Any) -> Iterator[Tensor]:
    """Not the tensors within an object, which may be weights that outlive the call."""
    is_record = hasattr(value, "__dataclass_fields__")
    if (items := trees.children(value)) is None:
        yield from trees.tensors_in(value)
    elif is_record or isinstance(value, Tensor | tuple | list | Mapping):
        for item in items.values():
            yield from _results_in(item)


def _copy(tensor: Tensor) -> Tensor:
    is_opaque = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor if is_opaque else trees.plain(tensor).clone()
