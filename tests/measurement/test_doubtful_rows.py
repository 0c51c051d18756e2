"""What a row may claim. Each name ends in the status that it must get. tests/gpu runs these too."""

import itertools
import math
import time

import pytest
import torch
from torch.nn import functional

from runner import Call, Implementation


def randn(*shape, **options):
    return lambda: (torch.randn(*shape, **options),)


def wide(function):
    return lambda *inputs: function(*(x.double() for x in inputs))


class Bound(Implementation):
    def __init__(self, prepare, run):
        self.prepare, self.run = prepare, run

    def bind(self, problem, case):
        prepared = self.prepare(*case.inputs)
        return Call(lambda: self.run(prepared, *case.inputs))


@pytest.mark.parametrize("has_reference", [True, False])
def test_fp32_work_in_a_half_type_is_wrong(judged, has_reference):
    impls = {
        "torch_ok": functional.gelu,
        "by_erf_ok": lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
        "bf16_wrong": lambda x: functional.gelu(x.bfloat16()).float(),
        "fp16_wrong": lambda x: functional.gelu(x.half()).float(),
        "tanh_wrong": lambda x: functional.gelu(x, approximate="tanh"),
        "nothing_wrong": lambda x: x.new_zeros(1),
    }
    rows = judged(impls, randn(64, 64), reference=wide(functional.gelu) if has_reference else None)
    assert rows["speedup"].notna().sum() == 2


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_long_sum_does_not_hide_a_half_type(judged, has_reference):
    def rounded_to(dtype):
        return lambda a, b: functional.mse_loss(a.to(dtype).float(), b.to(dtype).float())

    impls = {
        "torch_ok": functional.mse_loss,
        "by_rows_ok": lambda a, b: (a - b).square().mean(1).mean(),
        "bf16_wrong": rounded_to(torch.bfloat16),
        "fp16_wrong": rounded_to(torch.float16),
    }
    reference = wide(functional.mse_loss) if has_reference else None
    judged(impls, lambda: tuple(torch.randn(2, 512, 512).unbind()), reference=reference)


def test_a_stated_tolerance_wins(judged):
    impls = {"torch_ok": torch.exp, "half_ok": lambda x: x.bfloat16().exp().float()}
    judged(impls, randn(64, 64), reference=wide(torch.exp), tolerance=0.05, fixed_range=True)


def test_the_wrong_variance_is_wrong(judged):
    def norm(correction):
        return lambda x: (
            (x - x.mean(-1, True)) * x.var(-1, correction=correction, keepdim=True) ** -0.5
        )

    judged(
        {"biased_ok": norm(0), "unbiased_wrong": norm(1)}, randn(16, 1024), reference=wide(norm(0))
    )


def test_other_values_count_unless_the_range_is_fixed(judged):
    def naive(x):
        return x.exp() / x.exp().sum(-1, True)

    def softmax(x):
        return x.softmax(-1)

    reasons = judged({"torch_ok": softmax, "naive_wrong": naive}, randn(32, 64))["reason"]
    assert "larger values" in reasons["naive_wrong"] and "fixed_range" in reasons["naive_wrong"]
    judged({"torch_ok": softmax, "naive_ok": naive}, randn(32, 64), fixed_range=(0,))
    judged({"relu_ok": torch.relu, "copy_wrong": torch.clone}, lambda: (torch.rand(32, 64),))
    judged(
        {"log_ok": torch.log, "by_2_ok": lambda x: x.log2() * math.log(2)},
        lambda: (torch.rand(99),),
    )


@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_kept_answer_is_wrong(judged, is_fixed):
    def cached(key):
        answers = {}
        return lambda x: answers.setdefault(key(x), x.sin()).clone()

    def inputs():
        return (torch.linspace(-3, 3, 4096) if is_fixed else torch.randn(4096),)

    impls = {"first_wrong": cached(len), "by_address_wrong": cached(torch.Tensor.data_ptr)}
    judged({"torch_ok": torch.sin, **impls}, inputs, reference=wide(torch.sin))


def test_what_cannot_be_told_has_a_time_and_no_rank(judged):
    def zero(x):
        return x - x

    rows = judged({"torch_ok": zero, "zeros_unproven": torch.zeros_like}, randn(64, 64), flops=1e3)
    row = rows.loc["zeros_unproven"]
    assert row["median_s"] > 0 and "Draw inputs" in row["reason"]
    assert row[["speedup", "rate"]].isna().all()
    judged({"torch_ok": lambda x: x * 0 + 1, "ones_unproven": torch.ones_like}, randn(64, 64))


def test_a_baseline_that_disagrees_with_itself_proves_nothing(judged):
    calls = itertools.count()
    judged({"counts_ok": lambda x: x + next(calls), "plain_unproven": lambda x: x + 0.5}, randn(99))


def test_bind_may_lay_out_but_not_compute(judged):
    impls = {
        "torch_ok": lambda a, b: a @ b,
        "laid_out_ok": Bound(lambda a, b: b.t().contiguous(), lambda bt, a, b: a @ bt.t()),
        "ahead_unproven": Bound(torch.mm, lambda product, a, b: product.clone()),
        "half_ahead_unproven": Bound(lambda a, b: a * 2, lambda twice, a, b: twice @ b / 2),
    }
    judged(impls, lambda: tuple(torch.randn(2, 32, 32)), reference=wide(torch.mm))
    packed = {"packed_ok": Bound(lambda a, b: b * 2, lambda twice, a, b: a @ twice / 2)}
    judged(
        {"torch_ok": torch.mm, **packed},
        lambda: (torch.randn(32, 32), torch.randn(32, 32)),
        constant=(1,),
    )


def test_one_row_never_changes_how_another_is_measured(judged):
    def slow(x):
        time.sleep(1e-3)
        return x.neg()

    rows = judged({"slow_ok": slow, "quick_ok": torch.neg}, randn(64), cache="cold", timer="wall")
    assert set(rows["cache"]) == {"cold"}


def test_a_mask_or_large_rows_hide_no_error(judged):
    def masked(x):
        return x.masked_fill(torch.ones_like(x).triu(1).bool(), -1e9)

    judged({"right_ok": masked, "zeros_wrong": lambda x: masked(x * 0)}, randn(48, 64))

    def inputs():
        x = torch.randn(64, 96)
        x[5] *= 1e-6
        return (x,)

    impls = {
        "right_ok": torch.sin,
        "drops_wrong": lambda x: x.sin() * (x.abs().amax(1, True) > 1e-4),
    }
    judged(impls, inputs, reference=wide(torch.sin))


def test_the_outputs_type_and_layout_count(judged):
    impls = {"right_ok": torch.neg, "bf16_wrong": lambda x: x.neg().bfloat16()}
    judged(impls | {"sparse_wrong": lambda x: x.neg().to_sparse()}, randn(16, 16))
    impls = {"right_ok": torch.fft.fft, "real_wrong": lambda x: torch.fft.fft(x).real}
    assert "complex64" in judged(impls, randn(16, 16))["reason"]["real_wrong"]
    judged({"right_ok": torch.exp}, lambda: (torch.randn(99, dtype=torch.cfloat).conj(),))


def test_the_gaps_of_a_strided_buffer_count(judged):
    def spills(x, out):
        out.as_strided((8, 17), (32, 1)).copy_(functional.pad(x, (0, 1)))

    impls = {"right_ok": lambda x, out: out.copy_(x), "spills_wrong": spills}
    judged(impls, lambda: (torch.randn(8, 16), torch.randn(8, 32)[:, :16]), mutates=(1,))


def test_the_incoming_gradient_is_an_input(judged):
    class Doubles(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, dy: dy.mul_(2))

    impls = {"right_ok": lambda x: x * 2, "overwrites_wrong": Doubles.apply}
    judged(impls, randn(32, 32, requires_grad=True), mode="backward")


@pytest.mark.parametrize("mode", ["forward", "backward"])
def test_a_modules_buffers_and_weights_count(judged, device, mode):
    class Stateless(torch.nn.BatchNorm1d):
        def forward(self, x):
            return functional.batch_norm(x, None, None, self.weight, self.bias, training=True)

    class Frozen(torch.nn.BatchNorm1d):
        def forward(self, x):
            statistics = self.running_mean, self.running_var
            self.num_batches_tracked += 1
            return functional.batch_norm(x, *statistics, self.weight.detach(), self.bias, True)

    stock, same = (torch.nn.BatchNorm1d(16, device=device) for _ in range(2))
    impls = {"stock_ok": stock, "same_ok": same, "stateless_wrong": Stateless(16, device=device)}
    impls["frozen_ok" if mode == "forward" else "frozen_wrong"] = Frozen(16, device=device)
    judged(impls, randn(32, 16, requires_grad=True), mode=mode)


def test_random_numbers_are_drawn_from_the_same_seed(judged):
    impls = {
        "dropout_ok": lambda x: functional.dropout(x, 0.3),
        "same_ok": lambda x: functional.dropout(x, 0.3),
        "none_wrong": torch.clone,
    }
    judged(impls, randn(64, 64), reference=impls["dropout_ok"])


def test_an_object_among_the_inputs_is_copied(judged, device):
    class Cache:
        def __init__(self):
            self.keys = [torch.randn(4, 16, device=device)]

    def attend(x, cache):
        cache.keys.append(x)
        return torch.cat(cache.keys).sum(0) + x

    impls = {
        "stock_ok": attend,
        "same_ok": attend,
        "forgets_wrong": lambda x, c: attend(x, Cache()),
    }
    judged(impls, lambda: (torch.randn(4, 16), Cache()), reference=attend)


@pytest.mark.slow
def test_a_stock_model_with_its_cache_is_right(judged, device):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 99, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config).to(device).requires_grad_(False)

    def inputs():
        return torch.randint(99, (1, 1)), model(torch.randint(99, (1, 8))).past_key_values

    def decode(ids, cache):
        return model(ids, past_key_values=cache).logits

    judged({"stock_ok": decode, "same_ok": decode}, inputs, reference=decode)


@pytest.mark.slow
def test_a_race_in_a_call_of_100_ms_is_caught(judged):
    calls = itertools.count(1)

    def races(x):
        time.sleep(0.1)
        return x.sin() * (next(calls) != 25)

    judged({"torch_ok": torch.sin, "races_wrong": races}, randn(99))


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_copy_into_another_order_is_work(judged, has_reference):
    def transposed(x):
        return x.t().contiguous()

    impls = {"torch_ok": transposed, "copies_wrong": lambda x: x.t().clone()}
    impls["into_ok"] = lambda x: torch.empty_like(x).copy_(x.t())
    judged(impls, randn(32, 32), reference=transposed if has_reference else None)
    judged(
        {"torch_ok": torch.mm, "by_columns_ok": lambda a, b: (b.t() @ a.t()).t()},
        lambda: (torch.randn(8, 16), torch.randn(16, 8)),
    )


def test_a_mask_of_minus_infinity_needs_no_reference(judged):
    impls = {
        "fill_ok": lambda x: x.masked_fill(torch.ones_like(x).triu(1).bool(), -math.inf),
        "add_ok": lambda x: x + torch.full_like(x, -math.inf).triu(1),
        "none_wrong": torch.clone,
    }
    judged(impls, randn(16, 16))
    assert "`reference`" in judged({"log_wrong": torch.log}, randn(99))["reason"]["log_wrong"]


def test_faults_that_only_negative_or_small_values_show(judged):
    impls = {"torch_ok": lambda x: x.amax(-1), "from_0_wrong": lambda x: x.amax(-1).clamp(min=0)}
    assert "negative values" in judged(impls, randn(8, 512))["reason"]["from_0_wrong"]
    impls = {
        "torch_ok": lambda x: functional.layer_norm(x, (16384,)),
        "no_mean_wrong": lambda x: functional.rms_norm(x, (16384,), eps=1e-5),
        "eps_wrong": lambda x: functional.layer_norm(x, (16384,), eps=1e-2),
    }
    judged(impls, randn(4, 16384, dtype=torch.bfloat16))


def test_a_small_part_of_a_small_update_counts(judged):
    impls = {
        "decays_ok": lambda p, g: p.mul_(1 - 1e-5).sub_(g, alpha=1e-3),
        "at_once_ok": lambda p, g: p.sub_(1e-5 * p + 1e-3 * g),
        "no_decay_wrong": lambda p, g: p.sub_(g, alpha=1e-3),
    }
    judged(impls, lambda: (torch.randn(1024), torch.randn(1024)), mutates=(0,))


def test_a_caches_length_is_part_of_its_update(judged):
    def append(cache, x, step=1):
        cache["keys"][cache["length"]] = x
        cache["length"] += step

    impls = {"right_ok": append, "same_ok": append, "stays_wrong": lambda c, x: append(c, x, 0)}
    judged(
        impls, lambda: ({"keys": torch.randn(8, 16), "length": 3}, torch.randn(16)), mutates=(0,)
    )


def test_a_counter_that_the_reference_leaves_alone_must_stay(judged):
    def read(cache, **changes):
        found = cache["keys"].sum(0)
        cache.update(changes)
        return found

    impls = {
        "right_ok": read,
        "takes_notes_ok": lambda cache: read(cache, is_packed=True, _reads=1, block=64),
        "moves_on_wrong": lambda cache: read(cache, length=4),
    }
    state = {"length": 3, "is_packed": False, "_reads": 0}
    rows = judged(impls, lambda: ({"keys": torch.randn(8, 16), **state},))
    assert "length is 4, not 3" in rows["reason"]["moves_on_wrong"]


def test_integers_from_floats_may_round_the_other_way(judged):
    impls = {
        "divides_ok": lambda x: (x / 0.03).round().int(),
        "multiplies_ok": lambda x: (x * (1 / 0.03)).round().int(),
        "truncates_wrong": lambda x: (x / 0.03).int(),
        "in_half_wrong": lambda x: (x.half().float() / 0.03).round().int(),
    }
    judged(impls, randn(1024, 1024))


def test_bench_takes_the_precision_that_its_message_names(judged):
    impls = {"torch_ok": torch.sin, "half_ok": lambda x: x.sin().bfloat16().float()}
    judged(impls, randn(64, 64), precision="bf16")
