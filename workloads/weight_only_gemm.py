"""bf16 activations times quantized weights, as a model computes in decoding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import linear

from runner import BadInput, Call, Case, Findings, Implementation, Problem, Sizes, Skip, Workload
from runner.kernels import nvfp4_arrange, nvfp4_pack, nvfp4_unpack, weight_only_gemm
from runner.kernels.linears import row_scales, to_fp8
from runner.kernels.nvfp4.reference import unswizzle
from runner.kernels.weight_only import function, kernel

from .common.cards import is_nvidia
from .common.options import checks_options

#: Rounding the weights and the result to bf16 gives 2.4e-3.
_TOLERANCE = 6e-3
_INT4_GROUP = 128


class WeightOnlyGemm(Workload):
    @checks_options
    def __init__(self, values: Literal["all", "int4"] = "all") -> None:
        self.values = values
        self._weight: tuple[Problem, tuple[Tensor, ...]] | None = None

    def problems(self, sizes: Sizes) -> list[Problem]:
        for m, n, k in sizes.shapes:
            if n % 16 or k % 16:
                raise BadInput(f"In {m}x{n}x{k}, N and K must be multiples of 16.")
        name = "" if self.values == "all" else self.values
        return [Problem(shape, self.precision, name) for shape in sizes.shapes]

    def implementations(self) -> dict[str, Any]:
        rows: dict[str, Any] = {"bf16": Prepared(_in_bf16), "ours": Ours}
        if self.precision == "nvfp4":
            rows["int4"] = Prepared(_in_int4)
        if find_spec("humming"):
            rows["humming"] = Prepared(_in_humming)
        return rows

    def case(self, problem: Problem) -> Case:
        m, n, k = problem.shape
        if not self._weight or self._weight[0] != problem:
            self._weight = problem, self._quantized(n, k)
        weight = self._weight[1]
        return Case(
            inputs=(torch.randn(m, k, dtype=torch.bfloat16, device=self.device), *weight),
            constant=tuple(range(1, 1 + len(weight))),
            reference=lambda x, *weight: linear(x.float(), _exact(*weight)),
            tolerance=_TOLERANCE,
            dtype=torch.bfloat16,
            bytes=sum(part.nbytes for part in weight) + 2 * m * (k + n),
        )

    def _quantized(self, n: int, k: int) -> tuple[Tensor, ...]:
        generator = torch.Generator(self.device).manual_seed(self.seed)
        draw = partial(torch.randn, generator=generator, device=self.device)
        if self.values == "int4":
            values = draw(n, k).mul(2).round().clamp(-4, 4)
            values[:, ::16] = 6  # All blocks then have one scale.
        else:  # Blocks of many sizes, so that each scale matters.
            values = draw(n, k) * draw(n, k // 16).exp().repeat_interleave(16, 1)
        if self.precision == "nvfp4":
            return nvfp4_pack(values)
        return to_fp8(values, scales := row_scales(values)), scales


def _exact(codes: Tensor, *scales: Tensor) -> Tensor:
    return nvfp4_unpack(codes, *scales) if scales[1:] else codes.float() * scales[0]


class Prepared(Implementation):
    """A rival that first turns the weight into its own format, with the same values."""

    def __init__(self, prepare: Callable[..., Callable[[Tensor], Tensor]]) -> None:
        self._prepare = prepare
        self._ready: tuple[Problem, Callable[[Tensor], Tensor]] | None = None

    def bind(self, problem: Problem, case: Case) -> Call:
        x, *weight = case.inputs
        if not self._ready or self._ready[0] != problem:
            self._ready = problem, self._prepare(problem, *weight)
        return Call(partial(self._ready[1], x))


def _in_bf16(problem: Problem, *stored: Tensor) -> Callable[[Tensor], Tensor]:
    return partial(linear, weight=_exact(*stored).bfloat16())


def _in_int4(problem: Problem, *stored: Tensor) -> Callable[[Tensor], Tensor]:
    weight, (_, n, k) = _exact(*stored), problem.shape
    if not is_nvidia(weight.device):
        raise Skip("it needs an NVIDIA GPU")
    if problem.name != "int4":
        raise Skip("int4 can't hold these weights: add workload.values=int4")
    if k % _INT4_GROUP:
        raise Skip(f"it needs K in multiples of {_INT4_GROUP}")
    codes = (weight.round() + 8).to(torch.uint8)
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    scales_and_zeros = weight.new_tensor([1, 0]).bfloat16().repeat(k // _INT4_GROUP, n, 1)
    return lambda x: torch._weight_int4pack_mm(x, packed, _INT4_GROUP, scales_and_zeros)


def _in_humming(problem: Problem, *stored: Tensor) -> Callable[[Tensor], Tensor]:
    codes, (_, n, k) = stored[0], problem.shape
    if not is_nvidia(codes.device):
        raise Skip("it needs an NVIDIA GPU")
    from humming.layer import HummingLayer

    config: dict[str, Any] = {"dtype": "float8e4m3"}
    tensors = {"weight_scale": stored[1]}
    if problem.precision == "nvfp4":
        config = {"dtype": "float4e2m1", "group_size": 16, "scale_dtype": "float8e4m3"}
        config["scale_2_type"] = "tensor"
        codes = codes >> 4 | codes << 4  # It has a byte's even value in the low half.
        tensors = {"weight_scale": unswizzle(stored[1], n, k // 16)}
        tensors["weight_scale_2"] = stored[2].view(1)
    layer = HummingLayer(n, k, config, torch_dtype=torch.bfloat16).to(codes.device)
    layer.load_from_tensors(tensors | {"weight": codes.view(torch.int32)})
    layer.transform()
    return layer


class Ours(Implementation):
    def __init__(self, **changes: int) -> None:
        """`tiles`, `parts` and `split` replace those of the plan that the function would choose."""
        self._changes = changes
        self._arranged: tuple[Problem, kernel.Weight] | None = None

    def bind(self, problem: Problem, case: Case) -> Call:
        (m, _, k), (x, *stored) = problem.shape, case.inputs
        if problem.precision == "fp8":
            self._arranged = problem, kernel.Weight(*stored)
        elif not self._arranged or self._arranged[0] != problem:
            self._arranged = problem, kernel.Weight(*nvfp4_arrange(*stored))
        weight = self._arranged[1]
        run: Callable[[], Tensor] = partial(weight_only_gemm, x, weight.codes, weight.scales)
        if not function.is_fused(m, k, weight):
            way = Findings(metrics={"plan": "expands the weight first"})
            return Call(run, emulated=x.is_cpu, report=lambda: way)
        chosen = function.plan_for(m, k, [weight])
        if self._changes:
            tiled = function.plan_for(max(m, 2), k, [weight])  # One row's own kernel has no tiles.
            chosen = replace(tiled, **self._changes)  # type: ignore[arg-type]
            launch = kernel.Launcher(chosen, x, [weight])
            run = lambda: launch(x)[0]  # noqa: E731
        way = Findings(metrics={"plan": str(chosen)})
        return Call(run, expect={kernel.name_of(chosen): 1}, report=lambda: way)
