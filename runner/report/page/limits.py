"""The most that a row's card could have done, and the row's share of that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from runner.measurement.device.cards import operations_per_clock
from runner.report import units
from runner.report.page.entries import Entry
from runner.report.selection import grouped
from runner.store.read import read_environment

#: Bytes per second by the specification, which a run doesn't record. Only the H100's is checked.
_BANDWIDTHS = {
    "NVIDIA H100 80GB HBM3": 3352e9,
    "NVIDIA H200": 4800e9,
    "NVIDIA A100-SXM4-80GB": 2039e9,
    "NVIDIA A100-SXM4-40GB": 1555e9,
    "NVIDIA GeForce RTX 4090": 1008e9,
}


@dataclass(frozen=True)
class Roof:
    #: Operations or bytes per second.
    rate: float
    #: Where the figure comes from.
    basis: str


@dataclass(frozen=True)
class Limit:
    compute: Roof | None = None
    memory: Roof | None = None
    #: The least time that the roofs allow, over the row's time.
    share: float | None = None
    #: "compute" or "memory", whichever allows less.
    bound: str = ""
    #: Why there is no share, or what to know about it.
    note: str = ""


def limits_of(entries: Sequence[Entry]) -> dict[Entry, Limit]:
    """Of the `ok` rows."""
    limits: dict[Entry, Limit] = {}
    measured = (entry for entry in entries if entry.is_ranked)
    for card, on_card in grouped(measured, lambda entry: entry.row.device_name).items():
        memory = next(_bandwidths(card, on_card), None)
        for job, rows in grouped(on_card, lambda entry: entry.job.path).items():
            hardware = read_environment(job).get("hardware")
            hardware = hardware if isinstance(hardware, dict) else {}
            limits |= {row: _limit(row, hardware, memory) for row in rows}
    return limits


def _positive(value: Any) -> float:
    return value if type(value) in (int, float) and 0 < value < 1e30 else 0.0


def _bandwidths(card: str, rows: Sequence[Entry]) -> Iterator[Roof]:
    """The best known comes first. Rows that only move bytes record their share of two of them."""
    if card in _BANDWIDTHS:
        yield Roof(_BANDWIDTHS[card], "by the specification")
    movers = [row for row in rows if _positive(row.row.bytes) and not _positive(row.row.flops)]
    for column, basis in (("peak_pct", "by the specification"), ("copy_pct", "of a large copy")):
        known = [row for row in movers if _positive(row.figure(column))]
        if known:
            yield Roof(
                median(
                    100 * _positive(r.row.bytes) / r.median_s / r.columns[column] for r in known
                ),
                basis,
            )


def _compute(row: Entry, hardware: dict[str, Any]) -> Roof | None:
    """In a burst, the recorded clock is too slow to say what the kernel ran at."""
    major, _, minor = str(hardware.get("capability")).partition(".")
    if not (major.isdecimal() and minor.isdecimal() and "NVIDIA" in row.row.device_name.upper()):
        return None
    capability, card = (int(major), int(minor)), row.row.device_name
    per_clock = operations_per_clock(capability, card, row.computes_in) or 0
    own = _positive(row.figure("clock_mhz")) if row.row.regime == "sustained" else 0
    clock = own or _positive(hardware.get("top_clock_mhz"))
    rate = per_clock * _positive(hardware.get("sm_count")) * clock * 1e6
    basis = f"at {'its own' if own else 'the top'} clock, {units.cell('clock_mhz', clock)}"
    return Roof(rate, basis) if rate else None


def _limit(row: Entry, hardware: dict[str, Any], memory: Roof | None) -> Limit:
    flops, moved = _positive(row.row.flops), _positive(row.row.bytes)
    if not (flops or moved):
        return Limit(note="its case counts neither operations nor bytes")
    if flops and row.row.emulated:
        return Limit(note="its precision is emulated")
    compute = _compute(row, hardware) if flops else None
    if flops and not compute:
        return Limit(note="the device's full rate in its precision is not known")
    note = ""
    if not moved:
        memory, note = None, "its case counts no bytes"
    elif row.row.cache == "warm" and moved <= _positive(hardware.get("l2_bytes")):
        memory, note = None, "its data stays in the warm cache"
    elif not memory:
        note = "the memory's bandwidth is not known: add a run of workload=memory_copy"
    roofs = {"compute": (flops, compute), "memory": (moved, memory)}
    least_s = {bound: work / roof.rate for bound, (work, roof) in roofs.items() if roof}
    if not least_s:
        return Limit(note=note)
    bound = max(least_s, key=least_s.__getitem__)
    share = least_s[bound] / row.median_s
    if share > 1:
        note = "over the limit: " + (
            "the cache served some of its bytes, or it skips work"
            if bound == "memory"
            else "it skips work that its case counts, or runs in a faster precision"
        )
    return Limit(compute, memory, share, bound, note)
