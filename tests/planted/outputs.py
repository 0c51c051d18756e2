"""Real inputs, outputs and gradients. Each name ends in the status that it must get."""

import time
from dataclasses import dataclass
from functools import partial

import torch

from runner import Call, Case, Implementation, Workload


class Planted(Workload):
    def randn(self, *shape, **options):
        return torch.randn(*shape, device=self.device, **options)


def statistics(x):
    return {"top": x.argmax(-1), "lse": x.logsumexp(-1), "small": x.to(torch.float8_e4m3fn)}


class Mixed(Planted):
    def implementations(self):
        def changed(key, change):
            return lambda x: {**statistics(x), key: change(statistics(x)[key])}

        return {
            "plain_ok": statistics,
            "reordered_ok": lambda x: dict(reversed(statistics(x).items())),
            "as_tuple_ok": lambda x: tuple(statistics(x).values()),
            "index_wrong": changed("top", lambda top: top + 1),
            "lse_wrong": changed("lse", lambda lse: lse.bfloat16().float()),
            "missing_wrong": changed("lse", lambda lse: None),
            "renamed_wrong": lambda x: {f"{k}s": v for k, v in statistics(x).items()},
        }

    def case(self, problem):
        def reference(x):
            return statistics(x) | {"lse": x.double().logsumexp(-1), "small": x.double()}

        return Case(inputs=(self.randn(64, 5000),), reference=reference, tolerance={"lse": 1e-5})


class Softmax(Planted):
    def implementations(self):
        return {
            "torch_ok": lambda x: x.softmax(-1),
            "overflows_wrong": lambda x: x.exp() / x.exp().sum(-1, True),
            "coarse_wrong": lambda x: x.softmax(-1).bfloat16().float(),
        }

    def case(self, problem):
        return Case(inputs=(self.randn(64, 512),), reference=lambda x: x.double().softmax(-1))


class Weak(Planted):
    """A case per way in which a check can prove nothing, and three that only look like it."""

    FUNCTIONS = (
        lambda x: (x - x.mean(-1, keepdim=True)).mean(-1),
        lambda x: x.softmax(-1).sum(-1),
        lambda x: x * 1e-9,
        lambda x: x.sum(),
        lambda x: x.square().mean() + 9,
    )

    def implementations(self):
        right = dict.fromkeys(("right_ok", "same_any"), lambda x, f: f(x))
        return right | {"off_wrong": lambda x, f: f(x) * 1.5 + 1}

    def case(self, problem):
        function = self.FUNCTIONS[problem.shape[0] - 1]
        return Case(inputs=(self.randn(64, 512), function), reference=lambda x, f: f(x.double()))


class _Scribbler(Implementation):
    def bind(self, problem, case):
        copy = case.inputs[0].clone()
        case.inputs[0].zero_()
        return Call(copy.clone)


class Copy(Planted):
    def implementations(self):
        return {"bind_wrong": _Scribbler(), "clone_ok": torch.clone, "alias_wrong": lambda x: x[:]}

    def case(self, problem):
        return Case(inputs=(self.randn(4096),), reference=lambda x: x.mul_(2).div(2))


@dataclass(frozen=True)
class Layer:
    weight: torch.Tensor
    eps: float


def add_norm(x, residual, *, layer, out, update=True):
    total = residual.add_(x) if update else residual + x
    torch.mul(total * (total.square().mean(-1, True) + layer.eps).rsqrt(), layer.weight, out=out)


class InPlace(Planted):
    def implementations(self):
        weights = []

        def keeps_weight(*inputs, layer, out):
            weights[:] = weights or [layer.weight.clone()]
            add_norm(*inputs, layer=Layer(weights[0], layer.eps), out=out)
            return out

        def spoils_x(x, *inputs, **kwargs):
            add_norm(x, *inputs, **kwargs)
            x.zero_()

        return {
            "fused_ok": add_norm,
            "keeps_weight_ok": keeps_weight,
            "forgets_wrong": partial(add_norm, update=False),
            "spoils_x_wrong": spoils_x,
        }

    def case(self, problem):
        x, residual = self.randn(2, 64, 64).unbind()
        return Case(
            inputs=(x.clone(), residual.clone()),
            kwargs={"layer": Layer(self.randn(64), 1e-6), "out": torch.empty_like(x)},
            mutates=(1, "out"),
            constant=("layer",),
            reference=add_norm,
        )


class SmallStep(Planted):
    def implementations(self):
        return {
            "step_ok": lambda p, g: p.sub_(g, alpha=1e-4),
            "no_step_wrong": lambda p, g: p.mul_(1),
        }

    def case(self, problem):
        inputs = self.randn(4096), self.randn(4096)
        return Case(inputs=inputs, mutates=(0,), reference=lambda p, g: p.sub_(g * 1e-4))


class _Skewed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, w, factor):
        ctx.factor = factor
        return w.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


def linear(x, w):
    return (x @ w).tanh()


class Gradients(Planted):
    def implementations(self):
        def slow_forward(x, w):
            with torch.no_grad():
                for _ in range(100):
                    x @ w
            return linear(x, w)

        return {
            "plain_ok": linear,
            "slow_forward_ok": slow_forward,
            "skewed_wrong": lambda x, w: linear(x, _Skewed.apply(w, 1.1)),
            "frozen_wrong": lambda x, w: linear(x, w.detach()),
            "inference_skipped": lambda x, w: linear(x, w).detach(),
        }

    def case(self, problem):
        x, w = (self.randn(64, 64).div_(4).requires_grad_() for _ in range(2))
        return Case(inputs=(x, w), reference=lambda x, w: linear(x.double(), w.double()), flops=1e6)


class Quantized(Planted):
    def implementations(self):
        return {"linear_ok": torch.nn.functional.linear}

    def case(self, problem):
        from torchao.quantization import Int8WeightOnlyConfig, quantize_

        layer = torch.nn.Linear(64, 64, bias=False, device=self.device)
        quantize_(layer, Int8WeightOnlyConfig())
        inputs = self.randn(8, 64), layer.weight
        return Case(inputs=inputs, reference=lambda x, w: x @ w.dequantize().t())


class Seeding(Planted):
    """Inputs from `self.seed`, fixed ones, ones of random length, and costly ones."""

    def implementations(self):
        return {"negate_ok": torch.neg}

    def case(self, problem):
        own = torch.Generator().manual_seed(self.seed)
        x = {
            1: lambda: torch.randn(64, generator=own),
            2: lambda: torch.arange(64.0),
            3: lambda: torch.randn(int(torch.randint(64, 6400, ()))),
            4: lambda: time.sleep(0.1) or torch.randn(64),
        }[problem.shape[0]]()
        return Case(inputs=(x.to(self.device),), reference=torch.neg)


def _state():
    return (
        torch.backends.cuda.matmul.fp32_precision == "tf32",
        torch.get_default_dtype() != torch.float32,
        torch.empty(0).is_meta,
        torch.is_autocast_enabled("cpu"),
        not torch.is_grad_enabled(),
    )


def expects(*state):
    def call(x):
        assert _state() == state
        return x.clone()

    return call


class Switches(Planted):
    def implementations(self):
        calls = []

        def changes_all(x):
            assert _state() == (bool(calls),) * 5
            calls.append(1)
            torch.backends.cuda.matmul.fp32_precision = "tf32"
            torch.set_default_dtype(torch.float64)
            torch.set_default_device("meta")
            torch.set_autocast_enabled("cpu", True)
            torch.set_grad_enabled(False)
            return x.clone()

        return {"changes_ok": changes_all, "strict_ok": expects(*[False] * 5)}

    def case(self, problem):
        assert not any(_state())
        return Case(inputs=(self.randn(4096),), reference=expects(*[False] * 5))


class Numbers(Planted):
    def implementations(self):
        def with_loss(loss):
            return lambda x: {"loss": loss(x), "rows": x.cpu().numpy() * 2, "y": x * 2}

        return {
            "plain_ok": with_loss(lambda x: x.square().sum().item()),
            "tensor_ok": with_loss(lambda x: x.square().sum()),
            "junk_wrong": with_loss(lambda x: 7.0),
            "none_wrong": with_loss(lambda x: None),
        }

    def case(self, problem):
        return Case(inputs=(self.randn(4),), reference=self.implementations()["plain_ok"])


class UpdateAndReturn(Planted):
    def implementations(self):
        return {
            "fused_ok": lambda x, r: {"y": r.add_(x) * 2, "a": x.sin()},
            "as_tuple_ok": lambda x, r: (r.add_(x) * 2, x.sin()),
            "half_done_any": lambda x, r: [r.add_(x), None][1],
        }

    def case(self, problem):
        inputs = self.randn(64, requires_grad=True), self.randn(64)
        return Case(inputs=inputs, mutates=(1,), reference=self.implementations()["fused_ok"])


class HardToCopy(Planted):
    def implementations(self):
        return {"plain_ok": lambda x, *others: x.neg()}

    def case(self, problem):
        packed = torch.randint(256, (64,), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
        inputs = self.randn(4096), packed, self.randn(8, requires_grad=True) * 2
        return Case(inputs=inputs, reference=lambda x, *others: -x)


class IllConditioned(Planted):
    """One set in ten costs a right kernel a few digits."""

    def implementations(self):
        return {
            "unlucky_ok": lambda a, b, loss: a * a - b * b,
            "always_wrong": lambda a, b, loss: (a * a - b * b) * (1 + loss),
        }

    def case(self, problem):
        self.count = getattr(self, "count", 0) + 1
        a, b = self.randn(4096), self.randn(4096)
        inputs = a, a * 1.0001 if self.count % 10 == 0 else b, 1e-3 * (self.count > 1)
        return Case(
            inputs=inputs,
            reference=lambda a, b, loss: a.double() ** 2 - b.double() ** 2,
            tolerance=1e-5,
        )
