"""quantize_model: what it computes, what it joins, and what the result survives."""

import copy
import io

import pytest
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from runner.kernels import model_linears, quantize_model
from runner.kernels.shared_inputs import sharing_an_input
from workloads.model.presets import PRESETS


@pytest.fixture(params=["fp8", "nvfp4"])
def precision(request):
    return request.param


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def llama(precision, device, seed=0):
    torch.manual_seed(seed)
    model = LlamaForCausalLM(LlamaConfig(**PRESETS["tiny"], attention_bias=True))
    return quantize_model(model.bfloat16().eval().to(device), precision)


def tokens(count, device):
    return torch.arange(count, device=device)[None] * 7 % 1000


def distance(found, expected):
    return (found.float().cpu() - expected.float().cpu()).norm() / expected.float().cpu().norm()


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(32, 32) for _ in range(3))

    def forward(self, x):
        return self.a(x) * self.b(x).sigmoid() + self.c(x)


class InPlace(Projections):
    def forward(self, x):
        first = self.a(x)
        x.mul_(2)
        return first + self.b(x) + self.c(x)


class Chain(Projections):
    def forward(self, x):
        x = self.a(x)
        x = self.b(x)
        return self.c(x)


class Sometimes(Projections):
    def forward(self, x):
        first = self.a(x)
        return first + self.b(x) if self.training else self.c(x)


@pytest.mark.parametrize(
    ("kind", "joined"), [(Projections, ["abc"]), (InPlace, ["bc"]), (Chain, []), (Sometimes, [])]
)
def test_joining_changes_no_value(device, precision, kind, joined):
    assert ["".join(run) for run in sharing_an_input(kind(), {*"abc"}) if run[1:]] == joined
    module = quantize_model(kind().bfloat16().to(device), precision)
    for rows in (1, 80):
        x = torch.randn(rows, 32, device=device).bfloat16()
        # Without the module's hooks, no layer leads.
        assert torch.equal(module(x.clone()), module.forward(x.clone()))


def test_a_layer_that_is_called_alone_keeps_nothing(device, precision):
    module = quantize_model(Projections().bfloat16().to(device), precision)
    x = torch.randn(1, 32, device=device).bfloat16()
    module(x), module.a(x), x.neg_()
    assert torch.equal(module.b(x), module.b(x.clone()))


def test_decoding_takes_four_products_for_a_block(device, precision, monkeypatch):
    counts, products = [], model_linears.products
    counting = lambda x, fields: counts.append(len(fields) // 3) or products(x, fields)  # noqa: E731
    monkeypatch.setattr(model_linears, "products", counting)
    llama(precision, device)(tokens(1, device))
    assert counts == [3, 1, 2, 1] * 2


@pytest.mark.parametrize("count", [1, 80])
def test_it_compiles_whole(device, precision, count):
    torch._dynamo.reset()
    model, given = llama(precision, device), tokens(count, device)
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    with torch._dynamo.config.patch(recompile_limit=1):
        for _ in range(2):
            assert distance(compiled(given).logits, model(given).logits) < 0.05


def test_it_survives_saving_copying_and_converting(device, precision):
    model, given, file = llama(precision, device), tokens(3, device), io.BytesIO()
    other = llama(precision, device, seed=1)
    assert not torch.equal(other(given).logits, model(given).logits)
    other.load_state_dict(model.state_dict())
    torch.save(model, file)
    file.seek(0)
    moved = copy.deepcopy(model).cpu().to(device, torch.bfloat16)
    moved.model.rotary_emb = model.model.rotary_emb  # Its frequencies were rounded too.
    for each in (other, torch.load(file, weights_only=False), moved):
        assert torch.equal(each(given).logits, model(given).logits)


def test_generate_follows_the_logits(device, precision):
    model = llama(precision, device)
    with torch.inference_mode():
        text = model.generate(tokens(4, device), max_new_tokens=3, do_sample=False)
        logits = model(text[:, :-1]).logits[0, 3:].float()
    chosen = logits.gather(1, text[0, 4:, None])[:, 0]
    assert text.shape == (1, 7) and (chosen >= logits.amax(1) - 0.02).all()
