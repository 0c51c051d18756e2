"""Notes on a row's time or method. A row stores each as "name: what caused it"."""

from __future__ import annotations

from enum import Enum


class Flag(Enum):
    """Each has its name, and when a row gets it."""

    about: str

    def __new__(cls, name: str, about: str = "") -> Flag:
        flag = object.__new__(cls)
        flag._value_, flag.about = name, about
        return flag

    LAUNCH_BOUND = (
        "launch-bound",
        "A call costs the host (`host_s`) more than the GPU, so a Python loop is slower",
    )
    NOISY = "noisy", "The interval is over ±2%, or the middle half of the samples spans over 15%"
    DRIFTING = "drifting", "The later samples differ from the earlier by over 2%, beyond noise"
    FEW_SAMPLES = "few-samples", "There are under nine, so the interval is their range"
    THROTTLED = "throttled", "The card reports a power or thermal limit"
    SHARED_GPU = "shared-gpu", "Another process has the GPU open"
    SHARED_CPU = "shared-cpu", "Another program had the core for over 15% of the time"
    GAPS = "gaps", "The time includes the GPU waiting for the host, as after a synchronization"
    JITTER = "jitter", "The gaps between launches can move the time by over ±2% in another process"
    OTHER_STREAM = "other-stream", "The `events` timer that you chose misses work on another stream"
    OVER_LIMIT = (
        "over-limit",
        "The baseline's rate is above the card's limit. A rival is `unproven`.",
    )
    WARM = "warm", "A cold cache was asked for, but the calls ran back to back"
    NO_KERNEL_TIMER = "no-kernel-timer", "`timer=auto` passed over that timer, and why"
    NO_GRAPH_TIMER = "no-graph-timer", "The same for the `graph` timer, in a sustained run"
    REMEMBERS = (
        "remembers",
        "The call does less on inputs that it has seen, so each sample is one call on new ones",
    )
    FALLBACK = "fallback", "Some of it ran in another way than the row's name says"
    FIXED_INPUTS = "fixed-inputs", "The case has one set of inputs, so all samples are of that set"
    NO_COUNTERS = "no-counters", "Nsight Compute couldn't run, and why. The times are unaffected."
    SOURCE_CHANGED = (
        "source-changed",
        "A file was edited during the run, so this row's code is not what the run recorded",
    )
    UNCHECKED = (
        "unchecked",
        "On the baseline: there was nothing to check it against, or its check proves nothing",
    )

    def because(self, cause: str) -> str:
        return f"{self.value}: {cause}"


def flag_name(stored: str) -> str:
    """Text rather than a `Flag`, since another release may have written it."""
    return stored.partition(":")[0]
