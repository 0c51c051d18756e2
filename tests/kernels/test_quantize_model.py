"""quantize_model: what it computes, what it joins, and what the result survives."""

import copy
import io
import weakref

import pytest
import torch
from safetensors.torch import load_file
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


class Aliased(Projections):
    def forward(self, x):
        total = x
        first = self.a(x)
        total += first
        return self.b(x)


class Hidden(Projections):
    def forward(self, x):
        other, change = x, nn.ReLU(True)
        first = self.a(x)
        change(other)
        return first + self.b(x)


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
    ("kind", "joined"),
    [
        (Projections, ["abc"]),
        (InPlace, ["bc"]),
        (Aliased, []),
        (Hidden, ["ab"]),
        (Chain, []),
        (Sometimes, []),
    ],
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


def test_a_joined_layer_can_be_replaced_or_hooked(device, precision):
    module = quantize_model(Projections().bfloat16().to(device), precision)
    old, module.b = weakref.ref(module.b), nn.Linear(32, 32).bfloat16().to(device)
    module.c.register_forward_pre_hook(lambda _, inputs: inputs[0].mul_(2))
    with torch.inference_mode():
        x = torch.randn(1, 32, device=device).bfloat16()
        assert torch.equal(module(x.clone()), module.forward(x.clone()))
    assert old() is None


def test_a_plain_model_refuses_its_checkpoint(tmp_path, precision):
    model, other, given = llama(precision, "cpu"), llama(precision, "cpu", 1), tokens(3, "cpu")
    model.save_pretrained(tmp_path)
    with pytest.raises(RuntimeError):
        LlamaForCausalLM.from_pretrained(tmp_path)
    other.load_state_dict(load_file(tmp_path / "model.safetensors"))
    with torch.enable_grad():
        assert torch.equal(other(given).logits, model(given).logits)


def test_it_says_what_it_leaves(precision):
    module = quantize_model(Projections().bfloat16(), precision, skip=["[ab]"])
    assert [type(layer) is nn.Linear for layer in module.children()] == [True, True, False]
    with pytest.raises(ValueError, match="takes 32 features, not 16"):
        module.c(torch.ones(16).bfloat16())
    with pytest.raises(ValueError, match="matches no linear layer"):
        quantize_model(module, precision, skip=["d"])
    module.experts = nn.Parameter(torch.ones(4, 32, 32).bfloat16())
    with pytest.warns(UserWarning, match="most weights stay in bf16, such as experts"):
        quantize_model(module, precision)
    with pytest.raises(ValueError, match="holds no plain"):
        quantize_model(module, precision)
