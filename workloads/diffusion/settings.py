"""The workload's keys, and the checks that need no model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import BadInput

DEFAULT_PROFILE_STEP = 10
COMPILERS = ("inductor", "aot_eager")
#: Timed images as (other rows, baseline), up to 1024 × 1024 pixels and above.
SMALL_IMAGES, LARGE_IMAGES = (5, 2), (3, 1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """conf/workload/diffusion.yaml says what each key means."""

    model: str | None = None
    blocks: int | None = None
    prompt: str = "A lighthouse on a basalt cliff at dusk, with a sign that reads OPEN LATE"
    steps: int = 40
    guidance: float = 1.0
    kv_cache: bool = True
    images: int | Sequence[int] | None = None
    baseline_images: int | Sequence[int] | None = None
    rows: Sequence[str] | None = None
    compiler: str | None = None
    emulate_casts: bool = False
    calibration_prompts: Sequence[str] = (
        "A studio portrait of an old fisherman in soft window light",
        "An isometric drawing of a night market, with neon signs in the rain",
    )
    calibration_steps: int = 4
    scaling: str = "tensor"
    gemm: str = "auto"
    rank: int = 128
    safety: Sequence[str] = ()
    safety_worst: int | None = None
    save: str | None = None
    checkpoint: str | None = None
    max_latent_error: float | None = None
    min_psnr: float = 15.0
    profile_step: int | None = None

    def __post_init__(self) -> None:
        for key, least in {"steps": 1, "calibration_steps": 1, "rank": 0}.items():
            _check_count(key, getattr(self, key), least)
        for key, least in {"blocks": 1, "safety_worst": 0, "profile_step": 0}.items():
            if getattr(self, key) is not None:
                _check_count(key, getattr(self, key), least)
        for key in ("images", "baseline_images"):
            counts = getattr(self, key)
            if counts is not None:
                for count in counts if isinstance(counts, list | tuple) else [counts]:
                    _check_count(key, count, 1)
        for key in ("model", "save", "checkpoint"):
            value = getattr(self, key)
            if value is not None and not (isinstance(value, str) and value):
                raise BadInput(f"workload.{key} must be a path or null, not {value!r}")
        _check_number("guidance", self.guidance, 1)
        _check_number("min_psnr", self.min_psnr, 0)
        if self.max_latent_error is not None:
            _check_number("max_latent_error", self.max_latent_error, 0)
        _check_texts("safety", self.safety, least=0)
        _check_texts("calibration_prompts", self.calibration_prompts, least=1)
        if self.rows is not None:
            _check_texts("rows", self.rows, least=1)
        if self.compiler not in (None, *COMPILERS):
            raise BadInput(f"workload.compiler is {' or '.join(COMPILERS)}, not {self.compiler!r}")
        if self.scaling not in ("tensor", "row"):
            raise BadInput(f"workload.scaling is tensor or row, not {self.scaling!r}")
        if self.gemm not in ("auto", "cublas"):
            raise BadInput(f"workload.gemm is auto or cublas, not {self.gemm!r}")
        self._check_together()

    def _check_together(self) -> None:
        if self.model and self.blocks:
            raise BadInput("workload.blocks is for the built-in model: drop it or workload.model")
        if self.profiled_step >= self.steps:
            raise BadInput(
                f"workload.profile_step={self.profile_step} is past the last of "
                f"{self.steps} steps: use 0 to {self.steps - 1}"
            )
        if self.checkpoint and (
            self.save or self.safety or self.safety_worst or self.scaling == "row"
        ):
            raise BadInput(
                "workload.checkpoint is quantized already: "
                "drop workload.save, workload.scaling, workload.safety and workload.safety_worst"
            )
        if self.save and (Path(self.save).suffix != ".safetensors" or Path(self.save).is_dir()):
            raise BadInput(f"workload.save must name a .safetensors file, not {self.save}")
        if self.save and not Path(self.save).parent.is_dir():
            raise BadInput(f"workload.save: create the folder {Path(self.save).parent} first")

    @property
    def profiled_step(self) -> int:
        if self.profile_step is None:
            return min(DEFAULT_PROFILE_STEP, self.steps - 1)
        return self.profile_step

    def timed_images(
        self, shape: tuple[int, ...], shapes: Sequence[tuple[int, ...]], baseline: bool
    ) -> int:
        defaults = SMALL_IMAGES if math.prod(shape) <= 1024**2 else LARGE_IMAGES

        def count(key: str, default: int) -> int:
            counts = getattr(self, key)
            if counts is None or isinstance(counts, int):
                return counts or default
            if len(counts) != len(shapes):
                raise BadInput(
                    f"workload.{key} has {len(counts)} entries for {len(shapes)} sizes: "
                    "give one number, or one for each size"
                )
            return counts[shapes.index(shape)]

        images = count("images", defaults[0])
        return count("baseline_images", min(images, defaults[1])) if baseline else images


def _check_count(key: str, value: Any, least: int) -> None:
    if type(value) is not int or value < least:
        raise BadInput(f"workload.{key} must be a whole number from {least} up, not {value!r}")


def _check_number(key: str, value: Any, least: float) -> None:
    if type(value) not in (int, float) or not least <= value < math.inf:
        raise BadInput(f"workload.{key} must be a number from {least} up, not {value!r}")


def _check_texts(key: str, value: Any, least: int) -> None:
    listed = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    if not listed or len(value) < least:
        amount = "one or more strings" if least else "strings"
        raise BadInput(f"workload.{key} must be a list of {amount}, not {value!r}")
