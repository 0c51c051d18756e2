"""The workload's YAML keys, checked and typed."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from runner import BadInput

from ..common.tensorrt.rules import Axis, InputRule, Profile, Scaled

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d{1,2})?"
_FACTOR = re.compile(rf"\s*([*/])\s*({_NUMBER})")
_SCALED = re.compile(rf"L(?:\s*[*/]\s*{_NUMBER})*")


@dataclass(frozen=True)
class EngineSource:
    """An engine file, or an ONNX file and the profiles to build it with."""

    file: Path
    profiles: tuple[Profile, ...]

    @property
    def is_onnx(self) -> bool:
        return self.file.suffix.lower() == ".onnx"


def parse_profiles(key: str, value: Any) -> tuple[Profile, ...]:
    def is_profile(entry: Any) -> bool:
        if not (isinstance(entry, list) and len(entry) == 3 and all(map(_is_size, entry))):
            return False
        return entry == sorted(entry)

    if not (isinstance(value, list) and value and all(map(is_profile, value))):
        raise BadInput(
            f"{key} is {value!r}: give a list of [min, opt, max] lengths in rising order, "
            "such as [[32, 1024, 4096]]"
        )
    return tuple(Profile(*entry) for entry in value)


def parse_engines(value: Any, profiles: tuple[Profile, ...]) -> dict[str, EngineSource]:
    if not isinstance(value, Mapping):
        raise BadInput("workload.engines must map labels to files, such as {fp16: dit.plan}")
    return {
        str(label): _parse_engine(f"workload.engines.{label}", entry, profiles)
        for label, entry in value.items()
    }


def parse_inputs(value: Any) -> dict[str, InputRule]:
    if not isinstance(value, Mapping):
        raise BadInput("workload.inputs must map input names to rules, such as {x: {fill: ones}}")
    rules = {}
    for name, entry in value.items():
        key = f"workload.inputs.{name}"
        if entry is None:
            continue
        if not isinstance(entry, Mapping) or not entry.keys() <= {"shape", "fill"}:
            raise BadInput(
                f"{key} is {entry!r}: give `shape`, `fill` or both, "
                "such as {shape: [1, 64, L], fill: normal}"
            )
        rules[str(name)] = InputRule(
            _parse_shape(f"{key}.shape", entry.get("shape")),
            _parse_fill(f"{key}.fill", entry.get("fill")),
        )
    return rules


def _parse_engine(key: str, entry: Any, profiles: tuple[Profile, ...]) -> EngineSource:
    fields = entry if isinstance(entry, Mapping) else {"file": entry}
    file = fields.get("file")
    if not (isinstance(file, str) and file and fields.keys() <= {"file", "profiles"}):
        raise BadInput(f"{key} is {entry!r}: give a file, or {{file: dit.onnx, profiles: [...]}}")
    if "profiles" in fields:
        profiles = parse_profiles(f"{key}.profiles", fields["profiles"])
    source = EngineSource(Path(file).expanduser(), profiles)
    if "profiles" in fields and not source.is_onnx:
        raise BadInput(f"{key}.profiles applies only to an .onnx file: an engine has its own")
    return source


def _parse_shape(key: str, value: Any) -> tuple[Axis, ...] | None:
    if value is None:
        return None
    if not (isinstance(value, list) and all(a in ("L", None) or _is_size(a) for a in value)):
        raise BadInput(
            f"{key} is {value!r}: give a size, L or null for each axis, such as [1, null, L]"
        )
    return tuple(value)


def _parse_fill(key: str, value: Any) -> Literal["normal"] | float | Scaled | Path | None:
    if value is None or value == "normal":
        return value
    if isinstance(value, str) and re.fullmatch(f"-?{_NUMBER}", value):
        return float(value)  # the runner turns a number into text where the preset has text
    if isinstance(value, int | float) and math.isfinite(value):
        return value
    if value in ("zeros", "ones"):
        return int(value == "ones")
    if isinstance(value, str) and value.endswith((".npy", ".safetensors")):
        return Path(value).expanduser()
    if isinstance(value, str) and _SCALED.fullmatch(value):
        terms = _FACTOR.findall(value)
        divisor = math.prod(float(number) for sign, number in terms if sign == "/")
        if divisor:
            return Scaled(math.prod(float(n) for sign, n in terms if sign == "*") / divisor)
    raise BadInput(
        f"{key} is {value!r}: use normal, ones, zeros, a number, a multiple of L such as "
        "'L * 4096 / 44100', or a .npy or .safetensors file"
    )


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**31
