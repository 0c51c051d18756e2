"""The job: its model, its rows, and the bf16 pictures that the rows are held to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from runner import BadInput, Case, Findings, Implementation, Problem, Sizes, Workload
from workloads.diffusion import checkpoint, models, quality, structure
from workloads.diffusion.generate import Painter, Picture, Request, unmarked
from workloads.diffusion.row import BASELINE, Row
from workloads.diffusion.settings import Settings

NEEDS = ("diffusers", "transformers", "accelerate", "PIL")


class Diffusion(Workload):
    together = False
    shapes: Sequence[tuple[int, ...]]

    def __init__(self, **keys: Any) -> None:
        self.settings = Settings(**keys)
        if missing := [name for name in NEEDS if find_spec(name) is None]:
            raise BadInput(
                f"this workload needs {', '.join(missing)}: "
                "run pip install -e '.[diffusion]' in the repository"
            )
        self.references: dict[Request, Picture] = {}
        self.saved = False

    @cached_property
    def model(self) -> models.Model:
        if self.settings.model:
            return models.Pretrained(self.settings.model, self.device)
        return models.RandomQwen(self.device, self.seed, self.settings.blocks)

    def problems(self, sizes: Sizes) -> Sequence[Problem]:
        settings = self.settings
        self.shapes = list(sizes.shapes)
        for shape in self.shapes:
            models.check_size(self.model, *shape)
            settings.timed_images(shape, self.shapes, baseline=True)
        if settings.checkpoint:
            checkpoint.check(self.model.skeleton(), self.precision, settings.checkpoint)
        elif settings.safety:
            structure.matching(settings.safety, structure.quantizable(self.model.skeleton()))
        return super().problems(sizes)

    def implementations(self) -> Mapping[str, Implementation]:
        chosen = [f"{self.precision}_eager", f"{self.precision}_accelerated"]
        possible = list(dict.fromkeys([BASELINE, "bf16_accelerated", *chosen]))
        names = self.settings.rows or [BASELINE, *chosen]
        if unknown := [name for name in names if name not in possible]:
            raise BadInput(
                f"workload.rows has {unknown[0]}, and precision={self.precision} offers "
                f"{', '.join(possible)}"
            )
        if self.settings.save and all(name.startswith("bf16") for name in names):
            raise BadInput("workload.save needs a quantized row: use precision=fp8 or nvfp4")
        return {name: Row(self, name) for name in possible if name in names}

    def case(self, problem: Problem) -> Case:
        request = self.request(problem.shape)

        def check(output: Any) -> Findings:
            reference = self.reference(request, lambda: Painter(self.model))
            return self.judge(Picture(*output), reference)

        inputs = request.prompt, request.width, request.height, request.seed
        return Case(inputs=inputs, check=check)

    def request(self, shape: tuple[int, ...]) -> Request:
        """The checked image of a size."""
        settings = self.settings
        return Request(
            prompt=settings.prompt,
            width=shape[0],
            height=shape[1],
            steps=settings.steps,
            seed=self.seed,
            guidance=settings.guidance,
            kv_cache=settings.kv_cache,
        )

    def reference(self, request: Request, bf16: Callable[[], Painter]) -> Picture:
        """The baseline's picture, made anew if the baseline didn't run in this process."""
        if request not in self.references:
            self.remember(request, bf16().paint(request, unmarked))
        return self.references[request]

    def remember(self, request: Request, picture: Picture) -> None:
        self.references[request] = Picture(*(part.to("cpu", copy=True) for part in picture))

    def judge(self, picture: Picture, reference: Picture) -> Findings:
        limit = self.settings.max_latent_error
        if limit is None:
            random = self.model.random
            limit = quality.RANDOM_LIMITS[self.precision] if random else quality.PRETRAINED_LIMIT
        return quality.judge(picture, reference, limit, self.settings.min_psnr)
