"""The workload's keys, and the checks that need no model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from runner import BadInput

from ..common.options import Count, Limit, Positive, Text

DEFAULT_PROFILE_STEP = 10
#: Timed images as (other rows, baseline), up to 1024 × 1024 pixels and above.
SMALL_IMAGES, LARGE_IMAGES = (5, 2), (3, 1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """conf/workload/diffusion.yaml says what each key means."""

    model: Text | None = None
    blocks: Positive | None = None
    prompt: str = "A lighthouse on a basalt cliff at dusk, with a sign that reads OPEN LATE"
    steps: Positive = 40
    guidance: Annotated[float, Meta(ge=1, le=1e6)] = 1.0
    kv_cache: bool = True
    images: Positive | list[Positive] | None = None
    baseline_images: Positive | list[Positive] | None = None
    compiler: Literal["inductor", "aot_eager"] | None = None
    emulate_casts: bool = False
    calibration_prompts: Annotated[tuple[str, ...], Meta(min_length=1)] = (
        "A studio portrait of an old fisherman in soft window light",
        "An isometric drawing of a night market, with neon signs in the rain",
    )
    calibration_steps: Positive = 4
    scaling: Literal["tensor", "row"] = "tensor"
    gemm: Literal["auto", "cublas"] = "auto"
    rank: Count = 128
    safety: tuple[str, ...] = ()
    safety_worst: Count | None = None
    save: Text | None = None
    checkpoint: Text | None = None
    max_latent_error: Limit | None = None
    min_psnr: Limit = 15.0
    profile_step: Count | None = None

    def __post_init__(self) -> None:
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
