"""One row of the table: the pipeline in one precision, eager or accelerated."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from runner import Call, Case, Findings, Implementation, Problem, stage
from runner.kernels.linears import Fp8Linear

from . import attention8, checkpoint, compiled, evidence, quality, quantize, structure
from .generate import Painter, Picture, Probe, Request
from .job import Job

BASELINE = "bf16_eager"


class Row(Implementation):
    painter: Painter
    audit: structure.Audit

    def __init__(self, job: Job, name: str) -> None:
        self.job, self.settings = job, job.settings
        self.precision, _, mode = name.partition("_")
        # Inductor's C++ takes longer to compile than all the rest of a CPU job takes to run.
        usual = "aot_eager" if job.device.type == "cpu" else "inductor"
        self.compiler = (self.settings.compiler or usual) if mode != "eager" else None
        self.has_attention8 = mode == "attention8"
        self.baseline = name == BASELINE
        self.undo = ExitStack()

    def load(self) -> None:
        if self.has_attention8:
            attention8.require(self.job.device)
        with stage("model_load"):
            self.painter = Painter(self.job.model)
            self.undo.callback(delattr, self, "painter")
            if self.precision != "bf16" and self.settings.checkpoint:
                checkpoint.load(self.painter.transformer, self.precision, self.settings.checkpoint)
        transformer = self.painter.transformer
        if self.precision != "bf16" and not self.settings.checkpoint:
            with stage("quantize"):
                self._quantize()
        for layer in transformer.modules():
            if isinstance(layer, Fp8Linear) and self.settings.gemm == "cublas":
                layer.uses_ours = False
        self.audit = structure.audit(transformer, self.precision)
        if self.precision != "bf16" and self.settings.save and not self.job.saved:
            checkpoint.save(transformer, self.precision, self.settings.save)
            self.job.saved = True
        if self.compiler:
            self.undo.enter_context(
                compiled.accelerated(transformer, self.compiler, self.settings.emulate_casts)
            )
        if self.has_attention8:
            self.undo.enter_context(attention8.swapped_in(transformer))

    def close(self) -> None:
        self.undo.close()

    def _quantize(self) -> None:
        settings, transformer = self.settings, self.painter.transformer
        smallest = self.job.request(min(self.job.shapes, key=lambda shape: shape[0] * shape[1]))
        # Negative seeds are far from those of the checked and timed images.
        requests = [
            replace(smallest, prompt=prompt, steps=settings.calibration_steps, seed=-number)
            for number, prompt in enumerate(settings.calibration_prompts, 1)
        ]
        seen = quantize.calibrate(
            structure.quantizable(transformer), lambda: sum(map(self.painter.denoise, requests))
        )
        quantize.quantize(
            transformer,
            seen,
            self.precision,
            settings.rank,
            settings.safety,
            settings.safety_worst,
            settings.scaling,
        )

    def bind(self, problem: Problem, case: Case) -> Call:
        checked = self.job.request(problem.shape)
        if not self.baseline:
            self.job.reference(checked, self.painter.with_fresh_transformer)
        images = self.settings.timed_images(problem.shape, self.job.shapes, self.baseline)
        series = _Series(self, checked, images)
        calls = self.painter.calls_per_step(checked)

        def profile(probe: Probe) -> None:
            self.painter.denoise(checked, self.settings.profiled_step, probe)

        return Call(
            run=series.next_image,
            emulated=self.audit.emulated,
            expect=evidence.for_this_card(
                evidence.expected(
                    self.audit, self.job.device, calls, self.compiler, self.has_attention8
                ),
                self.job.device,
            ),
            evidence=profile,
            samples=images,
            report=series.report,
        )

    def description(self, request: Request) -> dict[str, Any]:
        """What ran, and by which protocol."""
        painter, audit = self.painter, self.audit
        cacheable = "use_kv_cache" in painter.accepts
        return {
            "model": painter.model.name,
            "weights": "random" if painter.model.random else "pretrained",
            "stages": "+".join(painter.stages),
            "prompt": request.prompt,
            "batch": 1,
            "steps": request.steps,
            "guidance": request.guidance,
            "kv_cache": request.kv_cache and cacheable,
            "approximate_cache": bool(getattr(painter.transformer, "is_cache_enabled", False)),
            "compiler": self.compiler,
            "emulate_casts": self.settings.emulate_casts if self.compiler == "inductor" else None,
            "profile_step": self.settings.profiled_step,
            "transformer_calls": painter.transformer_calls,
            "blocks": audit.blocks,
            "bf16_layers": audit.bf16,
            "fp8_layers": audit.fp8,
            "nvfp4_layers": audit.nvfp4,
            "fp8_scaling": ("row" if audit.row_scales else "tensor") if audit.fp8 else None,
            "fp8_gemm": audit.fp8_gemm or None,
            "attention": "8-bit" if self.has_attention8 else "bf16",
            "rank": audit.rank if audit.nvfp4 else None,
            "weight_bytes": audit.weight_bytes,
        }


class _Series:
    """A row's images at one size: the checked warm-up, then the timed ones."""

    last: tuple[Request, Picture]

    def __init__(self, row: Row, checked: Request, images: int) -> None:
        self.row, self.checked = row, checked
        # Counting down makes every row end on the same seed, so the saved images compare.
        self.seeds = [checked.seed, *range(checked.seed + images, checked.seed, -1)]
        self.calls: list[int] = []

    def next_image(self) -> Picture:
        request = replace(self.checked, seed=self.seeds[len(self.calls) % len(self.seeds)])
        picture = self.row.painter.paint(request)
        if self.row.baseline and not self.calls:
            self.row.job.remember(request, picture)
        self.calls.append(self.row.painter.transformer_calls)
        self.last = request, picture
        return picture

    def report(self) -> Findings:
        request, picture = self.last
        return Findings(
            wrong=self._fault(),
            metrics={
                **self.row.description(request),
                "seeds": " ".join(map(str, self.seeds[1:])),
            },
            files={"image.png": quality.png(picture)},
        )

    def _fault(self) -> str:
        row, (request, picture) = self.row, self.last
        implied = row.painter.implied_calls(request)
        if miscounts := [calls for calls in self.calls if calls not in implied]:
            return (
                f"an image took {miscounts[0]} transformer calls, and {request.steps} steps "
                f"imply {' or '.join(map(str, implied))}"
            )
        if (now := structure.audit(row.painter.transformer, row.precision)) != row.audit:
            return f"the layers changed after loading, from {row.audit} to {now}"
        if row.baseline:
            row.job.remember(request, picture)
        # A bf16 image for the last seed is not worth making, but is used when it is there.
        if request not in row.job.references:
            return "" if picture.latents.isfinite().all() else "the last image is not finite"
        wrong = row.job.judge(picture, row.job.references[request]).wrong
        return wrong and f"the last timed image: {wrong}"
