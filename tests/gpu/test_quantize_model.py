"""quantize_model on the GPU: all that the CPU's tests check, and that both devices agree."""

import copy

import pytest
import torch

from tests.kernels.test_quantize_model import *  # noqa: F403
from tests.kernels.test_quantize_model import distance, llama, tokens


@pytest.mark.parametrize("count", [1, 16, 80, 300])
def test_a_cpu_computes_the_same_values(precision, count):
    layer = llama(precision, "cuda").model.layers[0].mlp.up_proj
    x = torch.randn(1, count, 128).bfloat16()
    assert distance(layer(x.cuda()), copy.deepcopy(layer).cpu()(x)) < 2**-8


@pytest.mark.parametrize("count", [1, 80])
def test_a_graph_replays_it(precision, count):
    mlp = llama(precision, "cuda").model.layers[0].mlp
    x = tokens(count * 128, "cuda").view(count, 128).sin().bfloat16()
    mlp(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = mlp(x)
    x.normal_()
    graph.replay()
    assert torch.equal(found, mlp(x))
