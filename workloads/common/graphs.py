"""Runs a function of tensors from a CUDA graph, so that the host's launches don't count."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class NotCapturable(Exception):
    """The message says what the function did that a graph can't hold."""


class Replay:
    """Each call copies the inputs in, and returns outputs that the next one overwrites."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        reset: Callable[[], object] | None = None,
    ) -> None:
        """`reset` puts back any state that a call of the function changes."""
        args, kwargs = tree_map_only(Tensor, Tensor.clone, (args, kwargs))
        self._inputs, self._graph = _tensors(args, kwargs), torch.cuda.CUDAGraph()
        stream, mode = torch.cuda.Stream(), torch.cuda.get_sync_debug_mode()
        reset = reset or (lambda: None)
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(stream):  # Libraries set up for each stream and shape.
                reset()
                function(*args, **kwargs)
                reset()
            with torch.cuda.graph(self._graph, stream=stream), warnings.catch_warnings():
                # A synchronization would spoil the capture, so torch must refuse it first.
                warnings.filterwarnings("ignore", "Synchronization debug mode")
                torch.cuda.set_sync_debug_mode("error")
                try:
                    self._output = function(*args, **kwargs)
                finally:
                    torch.cuda.set_sync_debug_mode(mode)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise NotCapturable(str(error.__context__ or error).splitlines()[0]) from error

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for static, given in zip(self._inputs, _tensors(args, kwargs), strict=True):
            static.copy_(given)
        self._graph.replay()
        return self._output


def _tensors(*values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
