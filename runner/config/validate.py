"""From a tree of plain values to a `Config` that is known to make sense."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import fields
from typing import Any, cast, get_type_hints

import msgspec
from omegaconf import FloatNode, IntegerNode, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.credentials import hide_credentials, require_variables
from runner.config.errors import BadKey, first_line, unknown
from runner.config.schema import (
    CACHE_MODES,
    MODES,
    PRECISIONS,
    TIMERS,
    Config,
    WorkloadKeys,
)
from runner.config.sizes import counted_shapes, format_shape, parse_shapes, split_sizes
from runner.policies import POLICIES, POLICY_KEYS

_KEYS = {field.name for field in fields(Config)}
_CODE_REFERENCE = re.compile(r".+\.(py|cu|cpp):[\w.]+|[\w.]+:[\w.]+|.+\.json|.*/[^:]*")


def validate(tree: dict[str, Any], groups: Collection[str] = ()) -> Config:
    """The user's own `groups` may be in the tree, for interpolations to refer to."""
    own = {name: tree[name] for name in groups if name in tree and name not in _KEYS}
    require_variables(tree)
    try:
        known = {name: value for name, value in tree.items() if name not in own}
        merged = OmegaConf.merge(OmegaConf.structured(Config), known)
        for name, value in own.items():
            OmegaConf.update(merged, name, value, force_add=True)
        config = cast(Config, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        key = str(error.full_key or "config")
        raise BadKey(key, f"{key}: {first_line(error)}") from None
    hide_credentials(config, tree)
    _check_workload(config.workload)
    config.precision = choose("precision", config.precision, PRECISIONS)
    supported = config.workload["precisions"]
    if supported and config.precision not in supported:
        raise BadKey(
            "precision",
            f"{config.workload['name']} has no precision {config.precision}. "
            f"Choose from: {', '.join(map(str, supported))}.",
        )
    config.device = check_device(config.device)
    config.timer = choose("timer", config.timer, TIMERS)
    config.cache = choose("cache", config.cache, CACHE_MODES)
    config.mode = choose("mode", config.mode, MODES)
    _check_range("seed", config.seed, at_least=0, at_most=2**63 - 1)
    _check_range("repeats", config.repeats, at_least=1, at_most=10_000)
    _check_range("the length of label", len(config.label), at_least=0, at_most=200)
    for name, value in config.env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
            raise BadKey(f"env.{name}", f"env.{name} can't be an environment variable.")
    _check_range("timeout", config.timeout, at_least=0.001)
    config.parallel = check_parallel(config.parallel)
    if not config.out:
        raise BadKey("out", "out is empty. Name a folder, or . for this one.")
    config.iterations = _checked_iterations(config.iterations)
    _normalize_sizes(config)
    return config


def choose(key: str, value: Any, options: Collection[str]) -> str:
    """The option that `value` names, in any letter case."""
    for option in sorted(options, key=lambda option: option != value):
        if option.lower() == str(value).strip().lower():
            return option
    raise BadKey(key, unknown(key, value, options))


def check_parallel(value: str) -> str:
    if not re.fullmatch(r"all|[1-9]\d{0,3}", value.lower()):
        raise BadKey("parallel", f"parallel is '{value}'. Write a count of jobs, or all.")
    return value.lower()


def check_device(device: str) -> str:
    if re.fullmatch(r"cuda:\d+", device.lower()):
        return device.lower()
    if device.lower().startswith("gpu"):
        raise BadKey("device", f"Unknown device '{device}'. A GPU is 'cuda', or 'cuda:N'.")
    return choose("device", device, ("auto", "cpu", "cuda"))


def _checked_iterations(given: dict[str, Any]) -> dict[str, Any]:
    name = choose("iterations.policy", given.get("policy"), POLICIES)
    checked: dict[str, Any] = {"policy": name}
    for field in fields(POLICIES[name]):
        key = f"iterations.{field.name}"
        try:
            node = IntegerNode if field.type == "int" else FloatNode
            checked[field.name] = node(given.get(field.name, field.default))._value()
        except OmegaConfBaseException:
            kind = "whole number" if field.type == "int" else "number"
            raise BadKey(key, f"{key} must be a {kind}, not '{given[field.name]}'.") from None
        _check_range(key, checked[field.name], field.metadata["at_least"])
    if stray := next((key for key in given if key not in checked and given[key] is not None), ""):
        key = f"iterations.{stray}"
        if owners := [other for other in POLICIES if hasattr(POLICIES[other], stray)]:
            raise BadKey(key, f"{key} has no effect under {name}. Add iterations={owners[0]}.")
        raise BadKey(key, unknown("key", key, (f"iterations.{known}" for known in POLICY_KEYS)))
    return checked


def _check_range(key: str, value: float | None, at_least: float, at_most: float = 1e9) -> None:
    if value is None or not at_least <= value <= at_most:
        raise BadKey(key, f"{key} must be from {at_least} to {at_most:,.0f}, not {value}.")


def _check_workload(workload: dict[str, Any]) -> None:
    for name, kind in get_type_hints(WorkloadKeys).items():
        try:
            msgspec.convert(workload[name], kind)
        except msgspec.ValidationError as error:
            raise BadKey(f"workload.{name}", f"workload.{name}: {error}.") from None
    if not workload["_target_"]:
        raise BadKey("workload", "No workload is chosen. Add workload=NAME.")
    _check_range("the length of workload.columns", len(workload["columns"]), 0, at_most=1000)
    workload["name"] = workload["name"] or re.split(r"[.:]", workload["_target_"])[-1].lower()
    for name, reference in workload["impls"].items():
        if not _CODE_REFERENCE.fullmatch(str(reference)):
            key = f"workload.impls.{name}"
            advice = "Write module:function or file.py:function, or name a folder that exists."
            raise BadKey(key, f"{key} is '{reference}'. {advice}")
    for name, launches in workload["expect"].items():
        _check_expectation(f"workload.expect.{name}", launches)


def _check_expectation(key: str, launches: Any) -> None:
    if not isinstance(launches, dict):
        raise BadKey(key, f"{key} must map a kernel pattern to a count, as in {{gemm: 1}}.")
    for pattern, count in launches.items():
        try:
            re.compile(str(pattern))
        except re.error as error:
            raise BadKey(key, f"{key}: '{pattern}' is not a regex: {error}.") from None
        if not re.fullmatch(r"(>=\s*)?\d+", str(count)):
            raise BadKey(key, f"{key}: the count '{count}' must be N or '>=N'.")


def _normalize_sizes(config: Config) -> None:
    sizes, axes = config.sizes, config.workload["axes"]
    entries = split_sizes(sizes.shapes)
    # Plain numbers that repeat, as in [4096,1024,4096], were most likely meant as one shape.
    if sizes.counts or any(isinstance(entry, list) or "x" in str(entry) for entry in entries):
        counted = counted_shapes(entries, sizes.counts or [None] * len(entries), axes)
        is_weighted = any(sizes.counts) or len(counted) < len(entries)
        entries, sizes.counts = list(counted), list(counted.values()) if is_weighted else []
    sizes.shapes = [format_shape(shape) for shape in parse_shapes(entries, axes)]
    if not sizes.shapes and not sizes.params:
        raise BadKey("sizes", "There are no sizes. Write sizes=512, or name a preset.")
    if any(size not in sizes.shapes for each in sizes.counts_by_tokens.values() for size in each):
        raise BadKey(
            "sizes.counts_by_tokens", "sizes.counts_by_tokens names a size that isn't run."
        )
    if sizes.cpu_shapes is not None:
        # A preset's smaller shapes may meet those that are listed beside it.
        entries = split_sizes(sizes.cpu_shapes)
        distinct = counted_shapes(entries, [None] * len(entries), axes)
        sizes.cpu_shapes = [format_shape(shape) for shape in distinct]
