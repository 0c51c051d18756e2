"""Picks a subject's timer. No other subject has a part in that."""

from __future__ import annotations

from contextlib import suppress

from runner.config.schema import TIMERS
from runner.flags import Flag
from runner.measurement.device.identity import is_nvidia
from runner.measurement.timing.cache import Evictor
from runner.measurement.timing.streams import stray_s
from runner.measurement.timing.subject import Subject
from runner.measurement.timing.timers import Timer, TimerUnavailable, timer_class
from runner.policies import Sustained


def choose_timer(subject: Subject, evictor: Evictor | None) -> Timer:
    method, typical = subject.method, subject.typical

    def made(name: str) -> Timer:
        return timer_class(name)(subject, evictor)

    if method.timer != "auto":
        return made(method.timer)
    if not is_nvidia(subject.device):
        return made("wall")
    if method.earlier_timer in TIMERS[1:]:
        with suppress(TimerUnavailable):
            return made(method.earlier_timer)
    loops = isinstance(method.policy, Sustained) and subject.rehearsal().can_loop
    if not loops:
        first = "kernel"
    elif stray_s(subject):
        first = "wall"
    else:
        # Tracing seconds of launches is costly, and events are as good on a GPU that stays busy.
        first = "graph" if typical.host_s > 0.4 * typical.wall_s else "events"
    try:
        return made(first)
    except TimerUnavailable as error:
        flag = Flag(f"no-{first}-timer").because(str(error))
    # Events see neither other streams nor a call that does all its work on the host.
    on_host = typical.host_s > max(0.9 * typical.wall_s, 200e-6)
    timer = made("wall" if not loops and (on_host or stray_s(subject)) else "events")
    timer.flags.append(flag)
    return timer
