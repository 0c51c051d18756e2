"""What is timed, and what timing it gives."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from runner.measurement.inputs.caller import Observation
from runner.measurement.inputs.calls import BareCall, Outcome
from runner.policies import Policy

#: Decides what is verified. No seed of the job's leads to it.
secret = random.SystemRandom()


@dataclass(frozen=True)
class Method:
    """How a call is to be timed."""

    timer: str
    cache: str
    policy: Policy
    #: The timer that the same row got before, which `auto` keeps.
    earlier_timer: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject:
    """One implementation on one case, as the timers see it."""

    device: torch.device
    method: Method
    #: Gives a call for runs that are no samples.
    rehearsal: Callable[[], BareCall]
    #: Surrounds its code. The outcomes of its calls go into the list.
    scope: Callable[[], AbstractContextManager[list[Outcome]]] = lambda: nullcontext([])
    typical: Observation
    #: Of the bytes that a call reads and writes.
    written_share: float = 0.0
    #: Whether no two of its timed calls may get the same inputs.
    needs_new_inputs: bool = False
    warmup_s: float = 0.0


class Fault(Exception):
    """A subject failed while several took turns."""

    def __init__(self, subject: Subject, error: BaseException) -> None:
        super().__init__(str(error))
        self.subject, self.error = subject, error


@contextmanager
def faults_of(subject: Subject) -> Iterator[None]:
    try:
        yield
    except Fault:
        raise
    except (Exception, SystemExit) as error:
        raise Fault(subject, error) from error


@dataclass(eq=False)
class Turn:
    """What gives one sample: a call, or a loop of them."""

    subject: Subject
    call: BareCall
    count: int = 1
    #: A call on other inputs that may run just before, so that this one follows as in a loop.
    lead_in: BareCall | None = None
    #: Whether to keep an output. In a burst each turn does, and few may be looked at.
    keeps: bool = True
    outcome: Outcome | None = None
    returned: Any = None
    lot: float = field(default_factory=secret.random)

    def run(self, count: int | None = None) -> None:
        """Hold on to one output: half of the time the last, and else any."""
        run, count = self.call.run, count or self.count
        before = min(int(2 * self.lot * count), count - 1)
        for _ in range(before):
            run()
        self.returned = run()
        for _ in range(count - before - 1):
            run()

    def finish(self) -> None:
        returned, self.returned = self.returned, None
        if self.keeps:
            self.outcome = self.call.keep(returned)


class Reading(NamedTuple):
    """One sample."""

    #: Per call.
    seconds: float
    #: What taking it cost, with its eviction and its rest.
    cost_s: float = 0.0
    #: Less its launch jitter, where the timer sees the gaps.
    dejittered_s: float | None = None
    #: On a CPU: less the time for which another program had the core.
    own_s: float | None = None
    #: The name and the time of each launch, where the timer sees them.
    launches: tuple[tuple[str, float], ...] = ()
    #: Whether the timer had to run the call on these inputs before.
    is_repeat: bool = False
