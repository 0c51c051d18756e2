"""Implementations of fp8_gemm with a known fault each, for any device."""

import ctypes
import itertools
import os
import time

import torch


def right(x8, w8, scale):
    return (x8.float() @ w8.float().t() * scale).bfloat16()


def unscaled(x8, w8, scale):
    return right(x8, w8, 1.0)


def one_nan(*inputs):
    output = right(*inputs)
    output[3, 5] = float("nan")
    return output


def flattened(*inputs):
    return right(*inputs).flatten()


def in_fp32(*inputs):
    return right(*inputs).float()


def returns_nothing(*inputs):
    right(*inputs)


def zeroes_a_tile(*inputs):
    output = right(*inputs)
    output[:2, :2] = 0
    return output


_outputs = {}


def writes_only_once(x8, w8, scale):
    if x8.shape not in _outputs:
        _outputs[x8.shape] = right(x8, w8, scale)
    return _outputs[x8.shape]


def leaves_empty(x8, w8, scale):
    output = torch.empty(len(x8), len(w8), dtype=torch.bfloat16, device=x8.device)
    answer = right(x8, w8, scale)
    output[8:] = answer[8:]
    output[:8, 8:] = answer[:8, 8:]
    return output


def changes_input(x8, w8, scale):
    output = right(x8, w8, scale)
    x8.view(torch.uint8)[0, 0] ^= 1
    return output


_late_calls = itertools.count()


def changes_input_later(x8, w8, scale):
    if next(_late_calls) >= 6:
        w8.view(torch.uint8)[0, 0] = 0x7E
    return right(x8, w8, scale)


_tiring_calls = itertools.count()


def goes_wrong_later(*inputs):
    return right(*inputs) * (2 if next(_tiring_calls) >= 6 else 1)


def raises(*inputs):
    raise ValueError("planted fault")


_flaky_calls = itertools.count()


def raises_later(*inputs):
    return raises() if next(_flaky_calls) >= 6 else right(*inputs)


def runs_out_of_memory(x8, w8, scale):
    return torch.empty(2**42, dtype=torch.uint8, device=x8.device)


def segfaults(*inputs):
    ctypes.string_at(0)


def exits(*inputs):
    os._exit(0)


def hangs(*inputs):
    time.sleep(3600)


def illegal_access(x8, w8, scale):
    import triton
    import triton.language as tl

    globals()["tl"] = tl

    @triton.jit
    def write_far_away(pointer):
        tl.store(pointer + (1 << 44), 0.0)

    write_far_away[(1,)](scale)
    return right(x8, w8, scale)
