"""The implementations: the reference, our kernel, and the libraries that happen to be installed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from runner import BadInput, Call, Case, Findings, Implementation, Problem, Skip
from runner.kernels.nvfp4 import reference

from ..common.cards import refuse_rocm
from .check import Packed

THREADS = (64, 128, 256, 512)


def _run(
    pack: Callable[[Tensor, Tensor], Any],
    case: Case,
    tensor_scale: Callable[[Tensor], Tensor] = reference.tensor_scale,
) -> Callable[[], Any]:
    x, scale = case.inputs
    return lambda: pack(x, tensor_scale(x) if scale is None else scale)


def _ran_on(backend: str, **metrics: int) -> Callable[[], Findings]:
    return lambda: Findings(metrics={"backend": backend, **metrics})


class Reference(Implementation):
    def __init__(self, convention: str) -> None:
        self.convention = convention

    def bind(self, problem: Problem, case: Case) -> Call:
        pack = partial(reference.pack, convention=self.convention)
        return Call(_run(pack, case), report=_ran_on("eager"))


class Ours(Implementation):
    def __init__(self, convention: str, threads: int | None = None) -> None:
        if threads not in (None, *THREADS):
            raise BadInput(f"threads is {threads!r}. Choose from: {', '.join(map(str, THREADS))}.")
        self.convention, self.threads = convention, threads

    def bind(self, problem: Problem, case: Case) -> Call:
        x = case.inputs[0]
        if not x.is_cuda:
            raise Skip("needs a CUDA GPU")
        refuse_rocm("our packer", x.device)
        if torch.cuda.get_device_capability(x.device) < (8, 0):
            raise Skip("needs compute capability 8.0 or later")
        if not find_spec("triton"):
            raise Skip("needs Triton: pip install triton")
        from runner.kernels.nvfp4 import kernel

        threads = self.threads or kernel.DEFAULT_THREADS
        pack = partial(kernel.pack, convention=self.convention, threads=threads)
        return Call(
            _run(pack, case, kernel.tensor_scale), report=_ran_on("triton", threads=threads)
        )


class ComfyKitchen(Implementation):
    """Its CUDA packer on a GPU and its eager one on a CPU, never one in place of the other."""

    def bind(self, problem: Problem, case: Case) -> Call:
        import comfy_kitchen

        x = case.inputs[0]
        backend = "cuda" if x.is_cuda else "eager"
        try:
            quantize = comfy_kitchen.registry.get_implementation(
                "quantize_nvfp4", backend, {"x": x, "per_tensor_scale": x.new_ones(()).float()}
            )
        except comfy_kitchen.BackendError as error:
            raise Skip(f"comfy-kitchen's {backend} packer can't run this: {error}") from None
        ragged = any(count % 16 for count in x.shape)

        def pack(x: Tensor, scale: Tensor) -> Packed:
            codes, scales = quantize(x, scale, pad_16x=ragged)
            return Packed(codes, scales, "comfy")

        return Call(_run(pack, case), report=_ran_on(backend))


class TorchAO(Implementation):
    """Its eager packer. Its Triton packer lives in another package, MSLK."""

    def bind(self, problem: Problem, case: Case) -> Call:
        x = case.inputs[0]
        if x.dtype == torch.float16:
            raise Skip("torchao packs bf16 and fp32 only")
        if x.shape[1] % reference.BLOCK:
            raise Skip("torchao needs columns in multiples of 16")
        from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

        def pack(x: Tensor, scale: Tensor) -> Packed:
            scales, codes = nvfp4_quantize(x, reference.BLOCK, scale)
            return Packed(codes, scales, "torchao")

        return Call(_run(pack, case), report=_ran_on("eager"))


def installed_libraries() -> dict[str, Implementation]:
    packers = {"comfy_kitchen": ComfyKitchen(), "torchao": TorchAO()}
    return {module: packer for module, packer in packers.items() if find_spec(module)}
