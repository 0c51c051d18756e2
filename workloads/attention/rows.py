"""The built-in implementations. Each says what it computes in, and is held to that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from runner import Call, Case, Findings, Implementation, Problem, Skip
from runner.kernels import attention, quantize_fp8
from runner.kernels.attention8.function import quantizes
from runner.kernels.attention8.plan import WIDTHS

from ..common.cards import is_hopper, is_nvidia, refuse_rocm
from .inputs import Shape
from .reference import judge, reference

#: The math back end holds all scores several times over, in fp32.
MOST_MATH_SCORES = 2**28


def implementations(device: torch.device, outliers: bool = True) -> dict[str, Implementation]:
    """The first is the baseline."""
    backends = {"flash": SDPBackend.FLASH_ATTENTION}
    if is_nvidia(device) and torch.cuda.get_device_capability(device) >= (8, 0):
        backends = {"cudnn": SDPBackend.CUDNN_ATTENTION} | backends
    if device.type == "cuda":
        backends["efficient"] = SDPBackend.EFFICIENT_ATTENTION
    found: dict[str, Implementation] = {name: Torch(kind) for name, kind in backends.items()}
    packages = {
        "flash_attn": FlashAttention("flash_attn"),
        "flash_attn_3": FlashAttention("flash_attn_interface"),
        "fa3": FlashAttention("fa3_fwd_interface", has_backward=False),
        "fa3_fp8": FlashAttentionFp8("fa3_fwd_interface", outliers),
        "sage": SageAttention("sageattention"),
    }
    installed = {name: row for name, row in packages.items() if find_spec(row.module)}
    return found | {"math": Torch(SDPBackend.MATH)} | installed | {"ours": Ours()}


class Row(Implementation):
    #: What it computes in, if not in the type of the inputs.
    eight_bits = ""
    has_backward = True
    expect: Mapping[str, int] = {}

    def attend(self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
        raise NotImplementedError

    def check(self, shape: Shape, causal: bool, device: torch.device) -> None:
        """Raise `Skip` for what it can't do."""

    def bind(self, problem: Problem, case: Case) -> Call:
        q, causal = case.inputs[0], case.kwargs["causal"]
        self.check(Shape(*problem.shape), causal, q.device)
        if (self.eight_bits or not self.has_backward) and problem.mode != "forward":
            raise Skip("it has no backward pass")
        if self.eight_bits and problem.precision != "fp8":
            raise Skip(f"it computes in 8 bits, not {problem.precision}: use precision=fp8")
        run = partial(self.attend, *case.inputs, causal=causal)
        return Call(run, expect=self.expect, report=partial(self.report, problem, case, run))

    @torch.no_grad()
    def report(self, problem: Problem, case: Case, run: Callable[[], Tensor]) -> Findings:
        """The job's precision has judged all of the output. A finer one judges a part again."""
        if self.eight_bits or problem.precision != "fp8":
            return Findings(metrics={"computes_in": self.eight_bits or problem.precision})
        q, k, v = case.inputs
        group = q.shape[1] // k.shape[1]
        expected = reference(q[:1, :group], k[:1, :1], v[:1, :1], **case.kwargs)
        found = judge(run()[:1, :group], expected, dtype=q.dtype, computes_in="bf16")
        return Findings(wrong=found.wrong, metrics={"computes_in": "bf16"})


class Torch(Row):
    """One back end of scaled_dot_product_attention, with no other to fall back on."""

    def __init__(self, backend: SDPBackend) -> None:
        self.backend = backend

    def check(self, shape: Shape, causal: bool, device: torch.device) -> None:
        scores = shape.batch * shape.heads * shape.queries * shape.keys
        if self.backend == SDPBackend.MATH and scores > MOST_MATH_SCORES:
            raise Skip(f"it holds all scores at once, and runs on up to {MOST_MATH_SCORES:,}")

    def attend(self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
        try:
            with sdpa_kernel(self.backend):
                return torch.nn.functional.scaled_dot_product_attention(
                    q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
                )
        except RuntimeError as error:
            if str(error).startswith(("No available kernel", "No viable backend")):
                raise Skip("this back end refuses these inputs here; run.log says why") from None
            raise


class Package(Row):
    """Only fa3-fwd has been installed where the tests run. The others are untested."""

    def __init__(self, module: str, has_backward: bool = True) -> None:
        self.module, self.has_backward = module, has_backward

    def load(self) -> None:
        try:
            self.package = import_module(self.module)
        except ImportError as error:
            raise Skip(f"{self.module} is installed, but doesn't load: {error}") from error

    def check(self, shape: Shape, causal: bool, device: torch.device) -> None:
        if device.type != "cuda":
            raise Skip("needs a CUDA GPU; this is a CPU")
        if self.module.startswith("fa3") and not is_hopper(device):
            raise Skip("needs a Hopper GPU (sm_90)")
        if causal and shape.queries != shape.keys:
            raise Skip("its causal mask is torch's only with as many queries as keys")


class FlashAttention(Package):
    def attend(self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
        out = self.package.flash_attn_func(*(x.transpose(1, 2) for x in (q, k, v)), causal=causal)
        # Early builds of version 3 also return the softmax's sums.
        return (out[0] if isinstance(out, tuple) else out).transpose(1, 2)


class FlashAttentionFp8(Package):
    """It has no quantizer of its own, so the call includes ours, with a scale for each tensor."""

    eight_bits = "fp8"

    def __init__(self, module: str, outliers: bool) -> None:
        super().__init__(module)
        self.outliers = outliers

    def check(self, shape: Shape, causal: bool, device: torch.device) -> None:
        super().check(shape, causal, device)
        if self.outliers:
            raise Skip("E4M3 is too coarse for keys with outliers: add workload.outliers=false")

    def attend(self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
        arguments = {}
        for name, given in {"q": q, "k": k, "v": v}.items():
            x = given.transpose(1, 2)
            codes, scale = quantize_fp8(x.reshape(-1, x.shape[2] * x.shape[3]))
            arguments[name] = codes.view(x.shape)
            arguments[f"{name}_descale"] = scale.expand(k.shape[:2])
        return self.package.flash_attn_func(**arguments, causal=causal).transpose(1, 2)


class SageAttention(Package):
    eight_bits = "int8+fp8"

    def check(self, shape: Shape, causal: bool, device: torch.device) -> None:
        super().check(shape, causal, device)
        if torch.cuda.get_device_capability(device) < (8, 9):
            raise Skip("its FP8 kernels need sm_89 or newer")

    def attend(self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
        return self.package.sageattn(q, k, v, tensor_layout="HND", is_causal=causal)


class Ours(Row):
    eight_bits = "int8+fp8"
    expect: Mapping[str, int] = {"attention8_quantize": 1, "attention8_attend": 1}

    def bind(self, problem: Problem, case: Case) -> Call:
        call, (q, k, v) = super().bind(problem, case), case.inputs
        if quantizes(q, k, v, case.kwargs["causal"]):
            return call
        in_bf16 = partial(Row().report, problem, case, call.run)
        return replace(call, expect={"cudnn": ">=1"}, report=in_bf16)

    def check(self, shape: Shape, causal: bool, device: torch.device) -> None:
        if device.type != "cuda":
            raise Skip("needs a Hopper GPU (sm_90); this is a CPU")
        refuse_rocm("this attention kernel", device)
        major, minor = torch.cuda.get_device_capability(device)
        if major != 9:
            raise Skip(f"needs a Hopper GPU (sm_90); this one is sm_{major}{minor}")
        if shape.width not in WIDTHS:
            raise Skip(f"needs a width of 64 or 128; got {shape.width}")
        try:
            import_module("cuda.bindings")
        except ModuleNotFoundError as error:
            raise Skip(f"{error}: pip install cuda-bindings") from error

    def attend(self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
        return attention(q, k, v, causal=causal)
