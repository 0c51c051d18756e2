"""torch's a[M,K] @ b[K,N] in each precision, as `gemm` and `peak` measure it."""

from __future__ import annotations

from functools import partial

import torch

from runner import Call, Case, Implementation, Problem, Skip

from .cards import cpu_has, is_nvidia, refuse_rocm
from .fp8 import accumulation_probes, widened_product
from .operands import normal, spread

# Per precision: the operands' type, the output's, the error that a right kernel stays under,
# and the first architecture that has it.
_PRECISIONS = {
    "fp64": (torch.float64, torch.float64, 1e-12, (0, 0)),
    "fp32": (torch.float32, torch.float32, 3e-5, (0, 0)),
    "tf32": (torch.float32, torch.float32, 2e-3, (8, 0)),
    "fp16": (torch.float16, torch.float16, 1.5e-3, (0, 0)),
    "fp16_acc16": (torch.float16, torch.float16, 3e-2, (7, 0)),
    "bf16": (torch.bfloat16, torch.bfloat16, 8e-3, (8, 0)),
    "fp8": (torch.float8_e4m3fn, torch.bfloat16, 8e-3, (8, 9)),
    "fp8_fast": (torch.float8_e4m3fn, torch.bfloat16, 2e-2, (8, 9)),
    "int8": (torch.int8, torch.int32, 0.0, (7, 5)),
}
PRECISIONS = tuple(_PRECISIONS)
#: The name of a problem whose second input is w[N,K], and not b[K,N].
LINEAR = "linear"


def torch_matmul(device: torch.device) -> dict[str, Implementation]:
    return {"cublas" if is_nvidia(device) else "torch": _Matmul()}


def matmul_case(problem: Problem, device: torch.device) -> Case:
    m, n, k = problem.shape
    operand, output, tolerance, _ = _PRECISIONS[problem.precision]
    gradients = problem.mode != "forward"
    if gradients and operand.itemsize == 1:
        raise Skip(f"torch has no gradient for a matmul in {problem.precision}: use mode=forward")
    _require_support(problem.precision, device)
    _set_switches(problem.precision)
    is_linear = problem.name == LINEAR
    a, b = _operands(problem.shape, operand, device, gradients, is_linear)
    if is_linear:
        b = b.t()
    if gradients:
        a, b = a.requires_grad_(), b.requires_grad_()
    return Case(
        inputs=(a, b),
        fixed_range=True,  # The operands span their type already.
        probes=accumulation_probes(k, not is_linear) if problem.precision == "fp8" else {},
        reference=(lambda x, w: _reference(x, w.t())) if is_linear else _reference,
        tolerance=tolerance,
        dtype=output,
        flops=2 * m * n * k,
        backward_flops=4 * m * n * k if gradients else None,
        bytes=a.nbytes + b.nbytes + m * n * output.itemsize,
    )


def _operands(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    gradients: bool,
    is_linear: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    m, n, k = shape
    # The 8-bit tensor cores want both operands contiguous along K.
    if dtype == torch.int8:
        a, w = (torch.randint(-128, 128, (rows, k), dtype=dtype, device=device) for rows in (m, n))
        return a, w.t()
    a = normal((m, k), dtype, device)
    is_along_k = is_linear or dtype.itemsize == 1
    b = normal((n, k), dtype, device).t() if is_along_k else normal((k, n), dtype, device)
    if gradients:
        # A gradient sums along M or N, where the scaled columns wouldn't cancel.
        return a.to(dtype), b.to(dtype)
    a, w = spread(a, b.t(), dtype)
    return a, w.t()


class _Matmul(Implementation):
    def bind(self, problem: Problem, case: Case) -> Call:
        (a, b), (m, n, k) = case.inputs, problem.shape
        b = b.t() if problem.name == LINEAR else b
        if problem.precision == "int8":
            if a.is_cuda and (m <= 16 or n % 8 or k % 8):
                raise Skip("cuBLAS needs M over 16, and N and K in multiples of 8, for int8")
            return Call(partial(torch._int_mm, a, b))
        if problem.precision.startswith("fp8"):
            if not a.is_cuda:
                return Call(lambda: widened_product(a, b).to(case.dtype), emulated=True)
            if n % 16 or k % 16:
                raise Skip("cuBLAS needs N and K in multiples of 16 for FP8")
            one, fast = torch.ones((), device=a.device), problem.precision == "fp8_fast"
            return Call(
                lambda: torch._scaled_mm(a, b, one, one, out_dtype=case.dtype, use_fast_accum=fast)
            )
        return Call(partial(torch.mm, a, b), emulated=not a.is_cuda and not cpu_has(a.dtype))


def _reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    # fp64 holds every int8 dot product exactly.
    product = a.double() @ b.double()
    return product.to(torch.int32) if a.dtype == torch.int8 else product


def _set_switches(precision: str) -> None:
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = precision == "tf32"
    matmul.allow_fp16_accumulation = precision == "fp16_acc16"
    # By default, split-K may add its partial sums in 16 bits.
    matmul.allow_fp16_reduced_precision_reduction = precision == "fp16_acc16"
    matmul.allow_bf16_reduced_precision_reduction = False


def _require_support(precision: str, device: torch.device) -> None:
    if device.type != "cuda":
        if precision in ("tf32", "fp16_acc16"):
            raise Skip(f"{precision} is a mode of tensor cores, and this is a CPU")
        return
    if precision in ("tf32", "fp16_acc16", "fp8", "fp8_fast"):
        refuse_rocm(precision, device)
    needed, actual = _PRECISIONS[precision][3], torch.cuda.get_device_capability(device)
    if actual < needed:
        raise Skip("{} needs sm_{}{}; this GPU is sm_{}{}".format(precision, *needed, *actual))
