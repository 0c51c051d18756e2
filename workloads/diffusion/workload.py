"""The workload: its sizes, its rows and its check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from runner import BadInput, Case, Findings, Implementation, Problem, Sizes, Workload

from ..common.options import converted
from . import checkpoint, models, quality, structure
from .generate import Painter, Picture
from .job import Job
from .row import BASELINE, Row
from .settings import Settings

NEEDS = ("diffusers", "transformers", "accelerate", "PIL")


class Diffusion(Workload):
    together = False

    def __init__(self, **keys: Any) -> None:
        self.settings = Settings(**converted(Settings, keys))
        if missing := [name for name in NEEDS if find_spec(name) is None]:
            raise BadInput(
                f"this workload needs {', '.join(missing)}: "
                "run pip install -e '.[diffusion]' in the repository"
            )

    @cached_property
    def job(self) -> Job:
        return Job(self.settings, self.device, self.precision, self.seed)

    def problems(self, sizes: Sizes) -> Sequence[Problem]:
        settings = self.settings
        self.job.shapes = list(sizes.shapes)
        for shape in self.job.shapes:
            models.check_size(self.job.model, *shape)
            settings.timed_images(shape, self.job.shapes, baseline=True)
        if settings.checkpoint:
            checkpoint.check(self.job.model.skeleton(), self.precision, settings.checkpoint)
        elif settings.safety:
            structure.matching(settings.safety, structure.quantizable(self.job.model.skeleton()))
        return super().problems(sizes)

    def implementations(self) -> Mapping[str, Implementation]:
        usual = [BASELINE, f"{self.precision}_eager", f"{self.precision}_accelerated"]
        names = [BASELINE, "bf16_accelerated", *usual, f"{self.precision}_attention8"]
        self.on_request = set(names) - set(usual)
        if self.settings.save and self.precision == "bf16":
            raise BadInput("workload.save needs a quantized row: use precision=fp8 or nvfp4")
        return {name: Row(self.job, name) for name in dict.fromkeys(names)}

    def case(self, problem: Problem) -> Case:
        request = self.job.request(problem.shape)

        def check(output: Any) -> Findings:
            reference = self.job.reference(request, lambda: Painter(self.job.model))
            found = self.job.judge(picture := Picture(*output), reference)
            if not found.wrong or picture.pixels.shape != reference.pixels.shape:
                return found
            # The baseline's own saved image is of another seed.
            files = {"image.png": quality.png(picture), "expected.png": quality.png(reference)}
            weights = "random" if self.job.model.random else "pretrained"
            return replace(found, files=files, metrics={**found.metrics, "weights": weights})

        inputs = request.prompt, request.width, request.height, request.seed
        return Case(inputs=inputs, check=check)
