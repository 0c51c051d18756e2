"""How far a picture is from bf16's at the same seed."""

from __future__ import annotations

import io
import math

from runner import Findings

from .generate import Picture

#: Trained weights turn any rounding into a visibly different sample; an unrelated one is near 1.
PRETRAINED_LIMIT = 0.5
#: Random weights don't amplify rounding, so their limits are about three times the usual error.
RANDOM_LIMITS = {"bf16": 0.03, "fp8": 0.08, "nvfp4": 0.2}
IDENTICAL_PSNR = 100.0


def judge(picture: Picture, reference: Picture, max_error: float, min_psnr: float) -> Findings:
    for part, ours, theirs in zip(Picture._fields, picture, reference, strict=True):
        if ours.shape != theirs.shape:
            return Findings(wrong=f"{part} of shape {tuple(ours.shape)}, not {tuple(theirs.shape)}")
    if not picture.latents.isfinite().all():
        return Findings(wrong="the latents hold NaN or infinity")
    exact = reference.latents.double()
    error = float((picture.latents.cpu().double() - exact).norm() / exact.norm())
    noise = float((picture.pixels.cpu().double() - reference.pixels.double()).square().mean())
    psnr = min(10 * math.log10(255**2 / noise), IDENTICAL_PSNR) if noise else IDENTICAL_PSNR
    wrong = ""
    if not error <= max_error:
        wrong = (
            f"latent error {error:.3g} against bf16 is over workload.max_latent_error={max_error}"
        )
    elif psnr < min_psnr:
        wrong = f"PSNR {psnr:.1f} dB against bf16 is under workload.min_psnr={min_psnr}"
    return Findings(wrong=wrong, error=error, metrics={"psnr_db": psnr})


def png(picture: Picture) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(picture.pixels.cpu().numpy()).save(file, "PNG", compress_level=1)
    return file.getvalue()
