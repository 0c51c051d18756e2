"""Small plots of a workload's speed-up, throughput and time, by size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter

from runner.report import units
from runner.report.history import METHOD
from runner.report.page.blocks import Axis, Block, Choice, Guide, Plot, Plots, Point
from runner.report.page.entries import Entry
from runner.report.page.phrases import listed
from runner.report.page.series import series_of
from runner.report.selection import grouped, varying
from runner.report.tables import speedup_text

#: `static/plots.js` draws no intervals for a longer series.
MOST_BARS = 40
_MOST_RANKED = 12
_BY_SIZE = attrgetter("volume", "place")
#: As many as the page shows at first.
_MOST_ON_ONE_SCALE = 6

#: A row's value, its text and its interval.
Reading = tuple[float, str, tuple[float, ...]]


def scaling_plots(best: Sequence[Entry]) -> Iterator[Block]:
    by_run = list(grouped((row for row in best if row.competes), lambda row: row.run).values())
    # Only the first few plots are shown at once, so of many runs the newest come first.
    rows = [row for own in (by_run[::-1] if by_run[2:] else by_run) for row in own]
    rivals = [row for row in rows if row.speedup and not row.is_baseline]
    rated = grouped((row for row in rows if row.rate), lambda row: row.unit)
    views = {
        "Speed-up": _plots(rivals, "speed-up", "×", _speedup),
        "Throughput": [plot for unit in rated for plot in _plots(rated[unit], unit, "", _rate)],
        "Time": _plots(rows, "time", "s", time_of),
    }
    if rows:
        yield Choice("Plot", [(name, [Plots(plots)]) for name, plots in views.items() if plots])


def time_of(row: Entry) -> Reading:
    interval = (
        (row.times.time.low_s, row.times.time.high_s) if row.times and row.has_interval else ()
    )
    return row.median_s, units.seconds(row.median_s), interval


def _rate(row: Entry) -> Reading:
    time_s, _, interval = time_of(row)
    rate = row.rate or 0.0
    text = f"{units.significant(rate)} {row.unit}"
    return rate, text, tuple(rate * time_s / end for end in reversed(interval))


def _speedup(row: Entry) -> Reading:
    return row.speedup or 0.0, speedup_text(row), row.speedup_interval


def _plots(
    rows: Sequence[Entry], title: str, unit: str, read: Callable[[Entry], Reading]
) -> list[Plot]:
    """One for each run and setting, so that a colour means one implementation, once."""
    if not rows:
        return []
    facets = grouped(rows, lambda row: (row.run, row.setting))
    # A plot for every point or two leaves nothing to compare, so the settings go down the side.
    folded = len(rows) <= 2 * len(facets) and len(facets) > 2 * len({row.run for row in rows})
    if folded:
        facets = grouped(rows, lambda row: (row.run, ""))
    methods = [name for name in varying(rows, METHOD) if name not in rows[0].conditions]

    def place(row: Entry) -> str:
        return f"{row.setting} {row.place}".strip() if folded else row.place

    plots = []
    for (run, setting), members in facets.items():
        # Cases keep the order of their run, and sizes rise.
        ordered = members if folded or members[0].row.case else sorted(members, key=_BY_SIZE)
        places = {name: index for index, name in enumerate(dict.fromkeys(map(place, ordered)))}
        ranked = len(places) <= _MOST_RANKED
        method = members[0].describe(n for n in methods if not varying(members, [n]))
        name = " · ".join(filter(None, [run.name, setting, method]))
        baseline = listed(row.row.baseline for row in members)
        point = partial(_point, read, lambda row, places=places: places[place(row)])
        for series in series_of(ordered, point, joined=not (ranked or members[0].row.case)):
            plot = Plot(name, Axis(labels=list(places)), Axis(title, unit), series)
            plot.form = "ranking" if ranked else "points"
            if unit == "×":
                plot.guides, plot.loss_below = [Guide(f"{baseline}, the baseline", [1])], 1
            plots.append(plot)
    # A plot that is out of sight must not stretch the others.
    for some in [[plot] for plot in plots] if plots[_MOST_ON_ONE_SCALE:] else [plots]:
        _share_a_scale(some)
    return plots


def _point(read: Callable[[Entry], Reading], place: Callable[..., int], row: Entry) -> Point:
    value, text, interval = read(row)
    return Point(place(row), value, row.number, text, interval, row.loses and not row.is_baseline)


def _share_a_scale(plots: Sequence[Plot]) -> None:
    series, unit = [each.points for plot in plots for each in plot.series], plots[0].y.unit
    values = [point.y for points in series for point in points]
    log = unit != "" and max(values) > 8 * min(values) > 0
    # A very wide interval would squeeze all points together, so it may run off the plot.
    barred = (point for points in series if len(points) <= MOST_BARS for point in points)
    reach = values + [min(max(end, p.y / 2), 2 * p.y) for p in barred for end in p.interval]
    span = [min(reach), max(reach), *([1.0] if unit == "×" else [] if log else [0.0])]
    for plot in plots:
        plot.y.log, plot.y.span = log, span
