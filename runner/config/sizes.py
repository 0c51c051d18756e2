"""The written forms of a size."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from runner.config.errors import BadKey

Shape = tuple[int, ...]

MAX_CASES = 100_000
SIZES_KEYS = ("shapes", "cpu_shapes", "params", "counts", "counts_by_tokens")
_RANGE = re.compile(r"range\(\s*(-?\d+)\s*(?:,\s*(-?\d+)\s*)?(?:,\s*(-?[1-9]\d*)\s*)?\)")
_FORMS = "Write 512, [512,8192], 4096x1024x4096 or a preset's name."


def is_preset_name(value: Any) -> bool:
    is_name = isinstance(value, str) and re.fullmatch(r"\w[\w-]*", value)
    return bool(is_name and not re.fullmatch(r"\d[\d_xXeE-]*", value))


def thousands_note(written: str) -> str:
    """How `8,192` was read, where it looks more like one number than like several sizes."""
    if not re.fullmatch(r"[1-9]\d{0,2}(,[1-9]\d\d)+", written):
        return ""
    parts = written.split(",")
    if all(int(part).bit_count() == 1 for part in parts):
        return ""
    return f"sizes={written} is read as the sizes {' and '.join(parts)}. One is {''.join(parts)}."


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def too_many_cases(key: str) -> BadKey:
    return BadKey(key, f"The sweep has over {MAX_CASES:,} cases. Split it into smaller ones.")


def split_sizes(value: Any) -> list[Any]:
    """One entry per size, from a list, a single size, `512, 1024` or `range(...)`."""
    if not isinstance(value, str):
        return list(value) if isinstance(value, list | tuple) else [value]
    if match := _RANGE.fullmatch(value.strip()):
        sizes = range(*(int(bound) for bound in match.groups() if bound))
        if sizes[MAX_CASES:]:
            raise too_many_cases("sizes")
        return list(sizes)
    if value.count(",") >= MAX_CASES:
        raise too_many_cases("sizes")
    return [part.strip() for part in value.split(",")]


def parse_shapes(value: Any, axes: Sequence[str]) -> list[Shape]:
    shapes = [_parse_shape(size, axes) for size in split_sizes(value)]
    for shape, count in Counter(shapes).items():
        if count > 1:
            raise BadKey(
                "sizes",
                f"Size {format_shape(shape)} is listed {count} times. Each entry is one case: "
                "write one shape as 4096x1024x4096, or measure again with repeats=N.",
            )
    return shapes


def counted_shapes(value: Any, counts: Sequence[Any], axes: Sequence[str]) -> dict[Shape, int]:
    """Equal shapes become one, with their counts added. A size without a count has 1."""
    sizes, found = split_sizes(value), Counter[Shape]()
    if len(counts) != len(sizes) or not all(n is None or 0 < n <= 10**12 for n in counts):
        raise BadKey("sizes.counts", "sizes.counts must hold a count from 1 to 1e12 per shape.")
    for size, count in zip(sizes, counts, strict=True):
        found[_parse_shape(size, axes)] += count or 1
    return found


def _parse_shape(size: Any, axes: Sequence[str]) -> Shape:
    if isinstance(size, str) and re.search(r"\d\s*[xX×]", size):
        size = re.split(r"[xX×]", size)
    if not isinstance(size, list | tuple):
        return (_parse_length(size),) * max(len(axes), 1)
    if any(isinstance(length, list | tuple | dict) for length in size):
        raise BadKey("sizes", f"A size holds numbers, and no further lists. {_FORMS}")
    shape = tuple(_parse_length(length) for length in size)
    if not shape or (axes and len(shape) != len(axes)):
        raise BadKey(
            "sizes",
            f"Size '{format_shape(shape)}' has {len(shape)} dimensions, but this workload takes "
            f"{len(axes)} ({' x '.join(axes)}) or a single number.",
        )
    return shape


def _parse_length(length: Any) -> int:
    text = str(length).strip()
    if re.fullmatch(r"0\d+", text):
        raise BadKey("sizes", f"Size '{text}' is ambiguous. Remove the leading zero.")
    try:
        number = float(text)
    except ValueError:
        raise BadKey("sizes", f"'{text}' is not a size. {_FORMS}") from None
    if not number.is_integer() or number < 1:
        raise BadKey("sizes", f"Size {text} is not a positive whole number. {_FORMS}")
    return int(text) if text.isdecimal() else int(number)
