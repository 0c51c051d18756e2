"""The contract: what a workload hands to the runner.

A workload says what runs. It never times, prints or writes results.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from runner.files import cache_dir as cache_dir

if TYPE_CHECKING:
    import torch

Metric = bool | int | float | str | None

_TYPE_NAMES = {
    "fp64": "float64",
    "fp32": "float32",
    "tf32": "float32",
    "fp16": "float16",
    "fp16_acc16": "float16",
    "bf16": "bfloat16",
    "fp8": "float8_e4m3fn",
    "fp8_fast": "float8_e4m3fn",
    "int8": "int8",
}


class BadInput(ValueError):
    """The user asked for something impossible. The message names the cause and the fix."""


class Skip(Exception):
    """This machine can't run a case or an implementation. The message is the row's reason."""


@dataclass(frozen=True)
class Sizes:
    """The job's `sizes`: shapes with one entry per axis, and a preset's free parameters."""

    #: One for each case.
    shapes: Sequence[tuple[int, ...]]
    #: The keys under `sizes.params`.
    params: Mapping[str, Any] = field(default_factory=dict)
    #: The job's `mode`, for a workload whose cases depend on it.
    mode: str = "forward"


@dataclass(frozen=True)
class Problem:
    """One case of a job, before anything is allocated."""

    #: A length for each of `workload.axes`.
    shape: tuple[int, ...]
    #: Usually the job's.
    precision: str
    #: Tells apart problems of one shape, such as two captured tensors. The `case` column.
    name: str = ""
    #: The implementations that apply, where not all do. In `case` and `bind`, those that run.
    impls: tuple[str, ...] | None = None
    #: `forward`, `backward` or `both`. The runner sets it from the job's `mode`.
    mode: str = field(default="forward", kw_only=True)
    #: `cold`, `warm` or `sustained`: how the job will time it, for code that tunes itself.
    timing: str = field(default="cold", kw_only=True, compare=False)
    #: How often it occurs in some whole, by that whole's name. Each whole gets a total.
    occurs: Mapping[str, int] = field(default_factory=dict, kw_only=True, compare=False)


class DefaultTolerance(float):
    """Tells a tolerance that nobody chose from a chosen one of the same value."""


DEFAULT_TOLERANCE = DefaultTolerance(1e-2)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a workload adds to a row."""

    #: Why the row is `wrong`. Empty when it isn't.
    wrong: str = ""
    #: Why nothing shows that the call did its work, and what to do. It makes a rival `unproven`.
    doubt: str = ""
    #: What ran in another way than the row's name says, such as a layer left unquantized.
    fallback: str = ""
    #: How far the output is from the right one.
    error: float | None = None
    #: Extra columns. Names that end in `_s` or `_bytes` are shown with units.
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    #: Contents by file name, saved under the job's `artifacts/`.
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One set of inputs, how to judge an output, and the work done.

    Each implementation gets its own copy of the inputs: of tensors and NumPy arrays, and of
    containers and objects, such as a module or a cache, with all that they hold.
    """

    #: Tensors and other values, in any nesting.
    inputs: tuple[Any, ...] = ()
    #: Keyword inputs, for the implementations and the reference.
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: Inputs, by position or keyword, that a call updates. They are judged against what the
    #: reference does to its own copies, and are fresh for every call.
    mutates: tuple[int | str, ...] = ()
    #: Inputs whose values never change, as weights. A call may keep what it derives from them.
    constant: tuple[int | str, ...] = ()
    #: Inputs that have no larger values and none of the other sign, as probabilities. True is all.
    fixed_range: tuple[int | str, ...] | bool = ()
    #: By what they test, functions from the inputs to a tuple of others that every row must get
    #: right too. They are checked once against the reference, and never timed.
    probes: Mapping[str, Callable[..., tuple[Any, ...]]] = field(default_factory=dict)
    #: Computes the right output from the inputs, ideally in a higher precision. Without it or
    #: `check`, the baseline's output counts as right.
    reference: Callable[..., Any] | None = None
    #: The largest ‖output − reference‖ / ‖reference‖ that counts as right: one for all outputs,
    #: or one each by key or position. By default it follows from the types, and integers are exact.
    tolerance: float | Mapping[Any, float] = DEFAULT_TOLERANCE
    #: The type that the output must have. By default, the baseline's or the reference's.
    dtype: torch.dtype | None = None
    #: Judges an output in place of `reference`. It must copy any part that it keeps.
    check: Callable[[Any], Findings] | None = None
    #: Judges an output against the reference's, in place of the runner's rule. If it would also
    #: accept the answer for other inputs, that rule applies too, at `tolerance` or else 1e-2.
    compare: Callable[[Any, Any], Findings] | None = None
    #: The operations of the forward pass, for a rate in TFLOPS.
    flops: float | None = None
    #: Of the backward pass alone. Without it, rows of `mode=backward` and `both` have no rate.
    backward_flops: float | None = None
    #: Bytes read plus written. The rate is in GB/s when there are no `flops`.
    bytes: float | None = None


@dataclass(frozen=True)
class Call:
    """One implementation, ready to run on one set of inputs."""

    #: The timed code. It returns the output, and writes all of it anew on every call.
    run: Callable[[], Any]
    #: Whether the precision is computed by other means than the hardware's own.
    emulated: bool = False
    #: Launches by kernel-name regex, as a count or `">=N"`. Unmet, the row is `wrong`.
    expect: Mapping[str, int | str] = field(default_factory=dict)
    #: An untimed pass that wraps the part to profile in `with probe():`. Its trace is saved.
    #: Without one, the evidence is the kernels of one `run`.
    evidence: Callable[[Callable[[], AbstractContextManager[None]]], None] | None = None
    #: A protocol in place of the iteration policy: one call as the warm-up, then this many timed
    #: calls. Only the first output after each `bind` is judged, so later ones may differ.
    samples: int | None = None
    #: Called once, after the timing and the evidence.
    report: Callable[[], Findings] | None = None
    #: The module that `run` calls. If the reference is a module too, this one's buffers and its
    #: weights' gradients are checked against that one's.
    module: torch.nn.Module | None = None
    #: Comes before each `run`, untimed, to put back state that is no input, such as a cache.
    reset: Callable[[], object] | None = None
    #: Checks of the implementation's own. It is called once for each case, before any `run`.
    prove: Callable[[], Findings] | None = None
    #: The model whose modules `run` calls eagerly. The row then records its time by module class.
    parts: torch.nn.Module | None = None


class Implementation:
    """An implementation that needs set-up. One that doesn't can be a plain function."""

    def load(self) -> None:
        """Acquire what is costly and serves every size. Its time is the `load_s` column."""

    def bind(self, problem: Problem, case: Case) -> Call:
        """Prepare for one set of inputs, untimed.

        It is called again for each new set, often before the earlier `Call`s have run. Keep what
        is costly and depends only on the shape, such as a compiled kernel, on `self`. It may
        compute with constant inputs, but only lay the others out anew.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Free what `load` acquired. Also called when `load` raised."""


class Workload:
    """The base of all workloads. The constructor takes the workload's own keys from the YAML.

    The constructor, `problems` and `implementations` also run before the job starts, to find bad
    input. They must be quick and allocate nothing on the device.
    """

    #: Whether all implementations fit in memory at once, so that samples can be interleaved.
    #: Otherwise each is loaded, run at every size and closed before the next.
    together: bool = True
    #: Whether eight copies of it fit in memory, so that params can compile side by side.
    compiles_ahead: bool = True
    #: The implementations that run only if `workload.only` or `workload.baseline` names them.
    on_request: Collection[str] = ()
    #: The implementation that the column `fast_p` refers to. By default, the baseline.
    scored_against: str = ""
    #: Keys that the saved config gets in place of the given ones, such as a model's exact revision.
    pinned: Mapping[str, Any] = {}

    #: The job's. The runner sets it right after construction.
    device: torch.device
    #: The job's, likewise.
    precision: str
    #: The job's, likewise. If `case` ignores torch's seed, this changes from set to set.
    seed: int

    @property
    def dtype(self) -> torch.dtype:
        """The type that holds the job's precision."""
        import torch

        if self.precision not in _TYPE_NAMES:
            raise Skip(f"torch has no plain type for {self.precision}.")
        return getattr(torch, _TYPE_NAMES[self.precision])

    def problems(self, sizes: Sizes) -> Sequence[Problem]:
        """The job's cases. By default, one for each shape."""
        return [Problem(shape, self.precision) for shape in sizes.shapes]

    def implementations(self) -> Mapping[str, Callable[..., Any] | Implementation]:
        """Functions of the inputs, or `Implementation`s, by name. The first is the baseline."""
        raise NotImplementedError

    def case(self, problem: Problem) -> Case:
        """Build one set of inputs. It is called many times, each under a new seed of torch's."""
        raise NotImplementedError

    def adopt_solution(self, reference: str) -> Callable[..., Any] | Implementation | None:
        """The implementation for a value under `workload.impls`, if it has a form of its own.

        Paths in it are absolute. None leaves it to the runner. This runs before the job too.
        """
        return None


stage_recorder: ContextVar[Callable[[str], AbstractContextManager[None]] | None] = ContextVar(
    "stage_recorder", default=None
)


def stage(name: str) -> AbstractContextManager[None]:
    """Mark a part of `load`, `bind` or a timed call. Its median is the column `NAME_s`.

    The device is synchronized at both ends, so this suits parts of milliseconds and more.
    """
    recorder = stage_recorder.get()
    return recorder(name) if recorder else nullcontext()


progress_listener: ContextVar[Callable[[str], None] | None] = ContextVar(
    "progress_listener", default=None
)


def progress(doing: str) -> None:
    """Say what a long part of `load`, `case` or `bind` is doing, beside the run's progress bar."""
    if listener := progress_listener.get():
        listener(doing)
