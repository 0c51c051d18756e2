"""Runs a Hugging Face model without weights or data, and records its matrix products."""

from __future__ import annotations

import re
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import Module
from torch.utils._python_dispatch import TorchDispatchMode

from runner.config.errors import first_line
from runner.workload import BadInput

#: A layer's name without its block's number, and M, N and K.
Product = tuple[str, tuple[int, ...]]


def skeleton(name: str) -> Module:
    """The model's modules on torch's meta device, from its config alone."""
    try:
        import transformers
    except ImportError:
        raise BadInput("shapes needs transformers: pip install transformers") from None
    try:
        config = transformers.AutoConfig.from_pretrained(
            name, trust_remote_code=False, attn_implementation="eager"
        )
    except (OSError, ValueError) as error:
        raise BadInput(f"Can't read the config of {name}: {first_line(error)}") from None
    # AutoModel leaves out the output layer, so it comes last.
    builders = [getattr(transformers, kind, None) for kind in config.architectures or ()]
    for heads in ("MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM", "CAUSAL_LM"):
        builders.append(getattr(transformers, f"MODEL_FOR_{heads}_MAPPING").get(type(config), None))
    with torch.device("meta"):
        return next(filter(None, builders), transformers.AutoModel.from_config)(config).eval()


def products_of(model: Any, tokens: int) -> tuple[list[Product], list[str]]:
    """Those of one pass over this many tokens, and notes on what is left out."""
    notes, recorder = [], _Recorder()
    try:
        recorder.run(model, tokens)
        products = recorder.products
    except Exception as error:
        notes.append(
            f"the model doesn't run on tokens alone ({first_line(error)}), so this assumes that "
            "each linear layer runs once on all of them."
        )
        products = [
            (_short(path), (tokens, module.out_features, module.in_features))
            for path, module in model.named_modules(remove_duplicate=False)
            if isinstance(module, torch.nn.Linear) and not _is_expert(path)
        ]
    listed = {name for name, _ in products}
    weighted = {
        _short(path)
        for path, module in model.named_modules()
        if "Embedding" not in type(module).__name__
        and any(weight.dim() > 1 for weight in module.parameters(recurse=False))
    }
    if left_out := sorted(weighted - listed):
        notes.append(f"left out, as they are no plain product of the tokens: {', '.join(left_out)}")
    if recorder.batched:
        notes.append(f"left out, as they are batched: products in {', '.join(recorder.batched)}")
    return products, notes


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.products: list[Product] = []
        self.batched: dict[str, None] = {}
        self._within: list[str] = []

    def run(self, model: Any, tokens: int) -> None:
        with ExitStack() as stack:
            for path, module in model.named_modules():
                stack.enter_context(module.register_forward_pre_hook(partial(self._enter, path)))
                stack.enter_context(module.register_forward_hook(self._leave))
                if path.endswith(".experts"):  # How many tokens each gets depends on the data.
                    stack.enter_context(patch.object(module, "forward", lambda x, *_, **__: x))
            with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad(), self:
                ids = torch.zeros(1, tokens, dtype=torch.long, device="meta")
                decoder = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
                model(input_ids=ids, **decoder)

    def _enter(self, path: str, *_: object) -> None:
        self._within.append(_short(path))

    def _leave(self, *_: object) -> None:
        self._within.pop()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm):
            (m, k), (_, n) = args[-2].shape, args[-1].shape
            self.products.append((self._within[-1], (m, n, k)))
        elif func.overloadpacket in (torch.ops.aten.bmm, torch.ops.aten.baddbmm):
            self.batched[self._within[-1]] = None
        return func(*args, **(kwargs or {}))


def _short(path: str) -> str:
    return re.sub(r"^.*\.\d+\.", "", path)


def _is_expert(path: str) -> bool:
    return "experts" in path.split(".")
