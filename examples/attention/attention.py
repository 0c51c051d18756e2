"""Causal attention through each of torch's back ends."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from runner import Case, Problem, Skip, Workload

BACKENDS = ["MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"]


def attend(backend: str, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(getattr(SDPBackend, backend)):
        try:
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        except RuntimeError as error:
            if str(error).startswith(("No available kernel", "No viable backend")):
                raise Skip("this back end can't take these inputs on this device") from None
            raise


class Attention(Workload):
    def __init__(self, heads: int, width: int) -> None:
        self.heads, self.width = heads, width

    def implementations(self) -> dict[str, partial[Tensor]]:
        return {name.split("_")[0].lower(): partial(attend, name) for name in BACKENDS}

    def case(self, problem: Problem) -> Case:
        (tokens,) = problem.shape
        qkv = torch.randn(3, 1, self.heads, tokens, self.width, device=self.device)
        return Case(
            inputs=tuple(qkv.to(self.dtype)),
            reference=lambda *inputs: attend("MATH", *(x.double() for x in inputs)),
            flops=2 * self.heads * tokens**2 * self.width,  # Two products, half of each masked.
        )
