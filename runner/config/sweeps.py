"""Expands the sweeps of an experiment, a shared file and the command line into jobs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.config.catalog import Catalog
from runner.config.config_files import ConfigFile
from runner.config.layering import SHAPE_KEYS, Layers, replaced_groups
from runner.config.overrides import Overrides, axis_of, hydra_axis
from runner.config.schema import Config
from runner.config.settings import Axis, Setting, Step
from runner.config.sizes import MAX_CASES, format_shape, split_sizes, thousands_note, too_many_cases
from runner.secrets import hidden, map_texts, secrets_in

_KEYS_THAT_SET_SIZES = (*SHAPE_KEYS, "workload", "experiment")


@dataclass
class Job:
    config: Config
    #: This job's value of each swept key.
    swept: dict[str, Any] = field(default_factory=dict)
    #: What the user wrote that has no effect on this job.
    notes: list[str] = field(default_factory=list)
    #: The saved job that it came from.
    origin: Path | None = None


def build_jobs(
    catalog: Catalog,
    shared: ConfigFile,
    overrides: Overrides,
    multirun: bool = True,
    checked: Callable[[int, int], None] = lambda done, total: None,
) -> list[Job]:
    """Without `multirun`, an experiment's `hydra.sweeper.params` needs `hydra.mode`."""
    layers, named = Layers(catalog, shared.saved, shared.checkout), overrides.keys
    replaced = replaced_groups(
        [*shared.settings, *overrides.settings, *(s for a in overrides.axes for s in a.steps[0][1])]
    )
    file_axes = [
        axis
        for axis in shared.axes
        if not _is_among(axis.key, named) and axis.key.partition(".")[0] not in replaced
    ]
    unswept = [axis.steps[0][1][0] for axis in shared.axes if axis not in file_axes]
    given = [*file_axes, *overrides.axes]
    taken = named | {axis.key for axis in given} | {setting.key for setting in shared.settings}

    def settings_of(steps: Sequence[Step]) -> list[Setting]:
        return [*shared.settings, *overrides.settings, *(s for _, some in steps for s in some)]

    def count_sizes(steps: Sequence[Step]) -> int:
        return len(split_sizes(layers.tree(settings_of(steps))["sizes"]["shapes"]))

    # Each experiment, or option of a user's group, may bring a sweep of its own.
    outer = [axis for axis in given if axis.key == "experiment" or catalog.has_group(axis.key)]
    plans = []
    for chosen in itertools.product(*(axis.steps for axis in outer)):
        narrowed = {a.key: replace(a, steps=[step]) for a, step in zip(outer, chosen, strict=True)}
        axes = [narrowed.get(axis.key, axis) for axis in given]
        picks = [s for s in settings_of([axis.steps[0] for axis in axes]) if layers.picks(s)]
        composed = layers.tree(picks) if not shared.saved else {}
        own, note = _experiment_axes(composed, multirun)
        layers.sweepable |= {axis.key for axis in [*own, *shared.axes]}
        axes = [*(axis for axis in own if not _is_among(axis.key, taken)), *axes]
        dimensions = layers.tree(settings_of([axis.steps[0] for axis in axes]))["workload"]["axes"]
        read = [_with_whole_shapes(axis, dimensions) for axis in axes]
        note += [
            _whole_shape_note(new) for new, old in zip(read, axes, strict=True) if new is not old
        ]
        plans.append((read, note))
    _check_case_count([axes for axes, _ in plans], count_sizes, checked)
    total = sum(math.prod(len(axis.steps) for axis in axes) for axes, _ in plans)
    jobs = []
    for axes, note in plans:
        for steps in itertools.product(*(axis.steps for axis in axes)):
            config = layers.config(settings_of(steps))
            swept = {
                axis.key: _shown(axis.key, step[0], config)
                for axis, step in zip(axes, steps, strict=True)
            }
            notes = [
                *_notes([*settings_of(steps), *unswept], shared.saved),
                *overrides.notes,
                *note,
            ]
            jobs.append(Job(config, swept, [*notes, *layers.notes]))
            checked(len(jobs), total)
    return jobs


def _shown(key: str, value: Any, config: Config) -> Any:
    if key.startswith("env.") and key.removeprefix("env.") in config.secrets:
        return config.env[key.removeprefix("env.")]
    return map_texts(lambda text: hidden(text, secrets_in(config.secrets)), value)


def asks_for_multirun(catalog: Catalog, shared: ConfigFile, overrides: Overrides) -> bool:
    """Whether the chosen experiment has `hydra.mode: MULTIRUN`."""
    layers = Layers(catalog, shared.saved)
    picks = filter(layers.picks, [*shared.settings, *overrides.settings])
    return bool(layers.tree(list(picks)).get("hydra", {}).get("multirun"))


def _with_whole_shapes(axis: Axis, dimensions: Any) -> Axis:
    """In a list of sizes, [64, 32, 16] is one shape, and so it is in a list under `sweep`."""

    def is_shape(value: Any) -> bool:
        is_flat = isinstance(value, list) and all(isinstance(length, int) for length in value)
        return is_flat and isinstance(dimensions, list) and 1 < len(value) == len(dimensions)

    if (
        axis.key not in SHAPE_KEYS
        or not axis.is_listed
        or not all(is_shape(v) for v, _ in axis.steps)
    ):
        return axis
    steps = [(value, [replace(s, value=[value]) for s in some]) for value, some in axis.steps]
    return replace(axis, steps=steps)


def _whole_shape_note(axis: Axis) -> str:
    lengths = axis.steps[0][0]
    return (
        f"sweep.{axis.key}: {lengths} is read as the one shape {format_shape(lengths)}. "
        f"For a job of {len(lengths)} sizes, write '{', '.join(map(str, lengths))}' in quotes."
    )


def _is_among(key: str, keys: set[str]) -> bool:
    return key in keys or (key in SHAPE_KEYS and not keys.isdisjoint(SHAPE_KEYS))


def _notes(settings: list[Setting], saved: bool) -> list[str]:
    replaced = replaced_groups(settings)
    return [
        f"{s.where}: {s.key} doesn't apply, since the command line sets {s.path[0]}."
        for s in settings
        if s.where and s.path[0] in replaced and len(s.path) > 1 and s.key != "workload.name"
        # A saved config spells out every default, and nobody would miss those.
        if not saved or s.key.startswith("workload.impls.")
    ] + [
        f"{s.where}: {note}"
        for s in settings
        if s.where and s.key in SHAPE_KEYS and (note := thousands_note(str(s.value)))
    ]


def _experiment_axes(tree: dict[str, Any], multirun: bool) -> tuple[list[Axis], list[str]]:
    """With a note if the sweep is written for Hydra, and Hydra wouldn't run it either."""
    axes = list(itertools.starmap(axis_of, tree.get("sweep", {}).items()))
    hydra = tree.get("hydra", {"params": {}})
    if hydra["params"] and not (multirun or hydra["multirun"]):
        return axes, ["hydra.sweeper.params is not swept without -m or hydra.mode: MULTIRUN."]
    return [*axes, *itertools.starmap(hydra_axis, hydra["params"].items())], []


def _check_case_count(
    plans: list[list[Axis]],
    count_sizes: Callable[[Sequence[Step]], int],
    checked: Callable[[int, int], None],
) -> None:
    """Refuse a huge sweep before time goes into composing every job of it."""
    if (jobs := sum(math.prod(len(axis.steps) for axis in axes) for axes in plans)) > MAX_CASES:
        raise too_many_cases("sweep")
    cases = 0
    for axes in plans:
        sizing = [axis for axis in axes if axis.key in _KEYS_THAT_SET_SIZES]
        others = [axis for axis in axes if axis.key not in _KEYS_THAT_SET_SIZES]
        copies = math.prod(len(axis.steps) for axis in others)
        for steps in itertools.product(*(axis.steps for axis in sizing)):
            cases += copies * count_sizes([*steps, *(axis.steps[0] for axis in others)])
            checked(0, jobs)
            if cases > MAX_CASES:
                raise too_many_cases("sweep")
