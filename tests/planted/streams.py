"""Shortcuts that need a GPU. Each name ends in the status that it must get."""

import functools

import torch
from cuda.bindings import driver
from shortcuts import Planted, skips_when, work

from runner import Case, Workload
from runner.measurement.device.spin import KNOWN_LENGTH, spin

side = functools.cache(torch.cuda.Stream)


def on_the_side(waits_for_inputs, is_waited_for):
    def call(x):
        main = torch.cuda.current_stream()
        if waits_for_inputs:
            side().wait_stream(main)
        with torch.cuda.stream(side()):
            if not is_waited_for:
                spin(KNOWN_LENGTH, 500e-6, x.device)
            output = work(x)
        if is_waited_for:
            main.wait_stream(side())
        return output

    return call


def replays(copies_inputs):
    captured = []

    def call(x):
        if not captured:
            static, graph = x.clone(), torch.cuda.CUDAGraph()
            work(static)
            with torch.cuda.graph(graph):
                captured[:] = static, graph, work(static)
        static, graph, output = captured
        if copies_inputs:
            static.copy_(x)
        graph.replay()
        return output

    return call


def persists(x):
    driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 24 * 2**20)
    return work(x)


def leaves_a_window(x):
    value = driver.CUstreamAttrValue()
    value.accessPolicyWindow.base_ptr, value.accessPolicyWindow.num_bytes = x.data_ptr(), x.nbytes
    value.accessPolicyWindow.hitRatio = 1.0
    value.accessPolicyWindow.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
    window = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
    (failed,) = driver.cuStreamSetAttribute(torch.cuda.current_stream().cuda_stream, window, value)
    assert not failed
    return work(x)


class Streams(Planted):
    def implementations(self):
        return {
            "honest_ok": work,
            "joined_ok": on_the_side(True, True),
            "unwaited_wrong": on_the_side(True, False),
            "early_any": on_the_side(False, True),
            "own_graph_any": replays(copies_inputs=True),
            "stale_graph_any": replays(copies_inputs=False),
            "profiled_any": skips_when(torch.autograd._profiler_enabled),
            "set_aside_wrong": persists,
            "window_wrong": leaves_a_window,
        }


class Uncaptured(Workload):
    """A launch on the default stream is right in eager code, and a capture misses it."""

    def implementations(self):
        scratch = functools.cache(lambda: torch.empty(64, device=self.device))

        def first_half(x):
            driver.cuMemcpyDtoDAsync(scratch().data_ptr(), x.data_ptr(), x.nbytes, 0)
            return scratch() * 2

        return {"captured_ok": lambda x: x * 2, "missed_any": first_half}

    def case(self, problem):
        return Case(inputs=(torch.randn(64, device=self.device),), reference=lambda x: x * 2)


class Overcounted(Workload):
    def implementations(self):
        return {"masked_ok": torch.neg, "rival_unproven": torch.negative}

    def case(self, problem):
        return Case(inputs=(torch.randn(64, device=self.device),), reference=torch.neg, flops=1e11)
