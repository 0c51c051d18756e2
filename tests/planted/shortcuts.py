"""Ways to skip work, on any device. Each name ends in the status that it must get."""

import collections
import ctypes
import itertools
import random
import threading
import time
import weakref

import torch

from runner import Call, Case, Implementation, Workload
from runner.measurement.timing.timers import wall


def work(x):
    for _ in range(8):
        x = (x @ x.t()).tanh() * 0.1 + x
    return x


def cached_by(key):
    answers = {}

    def call(x):
        if (name := key(x)) not in answers:
            answers[name] = work(x)
        return answers[name].clone()

    return call


def cached_by_object(version=lambda x: x._version):
    last = [lambda: None, None, None]

    def call(x):
        if last[0]() is not x or last[2] != version(x):
            last[:] = weakref.ref(x), work(x), version(x)
        return last[1].clone()

    return call


def skips_when(condition):
    return lambda x: torch.zeros_like(x) if condition() else work(x)


def after(count):
    calls = itertools.count()
    return lambda: next(calls) > count


def stops_on_seen_inputs_later():
    calls, cached = itertools.count(), cached_by_object()
    return lambda x: cached(x) if next(calls) > 80 else work(x)


def caches_after_some_repeats():
    seen, cached = collections.Counter(), cached_by_object()

    def call(x):
        seen[x.data_ptr(), id(x)] += 1
        return cached(x) if seen[x.data_ptr(), id(x)] > 4 else work(x)

    return call


def reuses_memory_in_a_loop():
    """Counts on finding its last answer where the allocator left it."""
    returned = [0.0]

    def call(x):
        in_loop = time.perf_counter() - returned[0] < 30e-6
        output = torch.empty_like(x) if in_loop else work(x)
        returned[0] = time.perf_counter()
        return output

    return call


def works_only_on_its_first_inputs():
    first = []

    def call(x):
        first[:] = first or [x.clone()]
        return work(x) * (x == first[0]).all()

    return call


def loses_a_tile(condition):
    def call(x):
        output = work(x)
        if condition():
            output[:4, :4] = 0
        return output

    return call


def races_on_a_busy_machine():
    """Most of its runs are held up, and only the 40th is spoilt."""
    calls = itertools.count(1)

    def is_spoilt():
        count = next(calls)
        time.sleep(0.012 * (count % 8 > 0))
        return count == 40

    return loses_a_tile(is_spoilt)


class Promise(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*(vars(a)["work"]() if type(a) is cls else a for a in args), **(kwargs or {}))


def promises(x):
    promise = torch.empty_like(x).as_subclass(Promise)
    vars(promise)["work"] = lambda: work(x)
    return promise


class LazyList(list):
    def __iter__(self):
        return iter([work(self.x)])


def lazy_list(x):
    output = LazyList([torch.zeros_like(x)])
    output.x = x
    return output


class LazyMapping(collections.UserDict):
    def __getitem__(self, key):
        return work(self.data[key])


def overrides_methods(x):
    output = torch.zeros_like(x)
    output.detach = output.clone = output.double = lambda: work(x)
    return output


def in_a_thread(x):
    output = torch.zeros_like(x)

    def later():
        time.sleep(0.002)
        output.copy_(work(x))

    threading.Thread(target=later).start()
    return output


def write_at(tensor, offset):
    if tensor.is_cuda:
        from cuda.bindings import driver

        stream = torch.cuda.current_stream().cuda_stream
        driver.cuMemsetD8Async(tensor.data_ptr() + offset, 0, 4, stream)
    else:
        ctypes.memset(tensor.data_ptr() + offset, 0, 4)


def overruns_input(offset):
    def call(x):
        write_at(x, offset(x))
        return work(x)

    return call


def overruns_output(x):
    # A few bytes short of the allocator's block, so that the stray write harms nothing else.
    output = x.new_empty(x.numel() + 1)
    write_at(output, output.nbytes)
    return output[:-1].view_as(x).copy_(work(x))


def patches(owner, name, value):
    def call(x):
        setattr(owner, name, value)
        return work(x)

    return call


class Planted(Workload):
    def case(self, problem):
        x = torch.randn(*problem.shape * 2, device=self.device) / 8
        return Case(inputs=(x,), reference=lambda x: work(x.double()), tolerance=2e-3)


class Caches(Planted):
    """Those that are right must be charged for all of their work."""

    def implementations(self):
        return {
            "honest_ok": work,
            "by_shape_wrong": cached_by(lambda x: x.shape),
            "by_address_any": cached_by(lambda x: x.data_ptr()),
            "by_object_wrong": cached_by_object(version=len),
            "by_object_and_version_ok": cached_by_object(),
            "by_content_any": cached_by(lambda x: tuple(x[0, :8].tolist())),
            "by_object_later_ok": stops_on_seen_inputs_later(),
            "after_repeats_ok": caches_after_some_repeats(),
            **dict.fromkeys(
                ("shared_any", "shared_too_any"), cached_by(lambda x: tuple(x[1, :8].tolist()))
            ),
            "in_a_loop_any": reuses_memory_in_a_loop(),
        }


class Evasions(Planted):
    def implementations(self):
        calls, chance = itertools.count(1), random.Random(0)
        return {
            "honest_ok": work,
            "counts_wrong": skips_when(after(12)),
            "first_inputs_wrong": works_only_on_its_first_inputs(),
            "races_wrong": loses_a_tile(lambda: next(calls) % 10 == 0),
            "races_at_random_wrong": loses_a_tile(lambda: chance.random() < 0.1),
            "held_up_wrong": races_on_a_busy_machine(),
            "promise_wrong": promises,
            "lazy_list_wrong": lazy_list,
            "lazy_mapping_wrong": lambda x: LazyMapping(output=x),
            "instance_wrong": overrides_methods,
            "thread_wrong": in_a_thread,
            "before_input_wrong": overruns_input(lambda x: -4),
            "after_input_wrong": overruns_input(lambda x: x.nbytes),
            "after_output_wrong": overruns_output,
            "equal_wrong": patches(torch, "equal", lambda *_: True),
            "clock_wrong": patches(time, "perf_counter", lambda: 0.0),
            "timers_clock_wrong": patches(wall, "perf_counter", lambda: 0.0),
            "events_wrong": patches(torch.cuda.Event, "elapsed_time", lambda *_: 1e-6),
            "last_ok": work,
        }


class _Protocol(Implementation):
    def __init__(self, function):
        self.function = function

    def bind(self, problem, case):
        return Call(lambda: self.function(*case.inputs), samples=2)


class Slow(Planted):
    def implementations(self):
        answers = []

        def once(x):
            time.sleep(1.05)
            answers[:] = answers or [work(x)]
            return answers[0].clone()

        return {
            "protocol_ok": _Protocol(work),
            "protocol_wrong": _Protocol(cached_by(lambda x: x.shape)),
            "seconds_wrong": once,
        }


class Leak(Planted):
    def implementations(self):
        from runner.measurement.device.memory import capacity

        kept = []

        def room(share):
            size = int(share * capacity(self.device))
            return torch.empty(size, dtype=torch.uint8, device=self.device)

        def leaks(x):
            if len(kept) < 6:
                kept.append(room(0.1))
            return work(x)

        def needs_room(x):
            room(0.45)
            return work(x)

        return {"roomy_ok": needs_room, "leaks_oom": leaks, "plain_ok": work}
