"""What lies between the matmuls of a Qwen-Image 2.1 block, each in one pass over its rows.

A linear's input is stored in each of the `shared_input.Forms` that is given.
"""

import triton
import triton.language as tl

from .expand_kernel import as_nvfp4_holds


@triton.jit
def _store_fp8(
    values: tl.tensor, codes: tl.tensor, inside: tl.tensor, scales: tl.tensor, PER_ROW: tl.constexpr
) -> None:
    if PER_ROW:
        scale = tl.maximum(tl.max(tl.abs(values)) / 448.0, 2.0**-100)
        tl.store(scales + tl.program_id(0), scale)
    else:
        scale = tl.load(scales)
    clamped = tl.clamp(values * (1.0 / scale), -448.0, 448.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(codes, clamped.to(tl.float8e4nv), inside)


@triton.jit
def _store_nvfp4(
    values: tl.tensor,
    column: tl.tensor,
    expanded: tl.tensor,
    reciprocals: tl.tensor,
    input_scales: tl.tensor,
    WIDTH: tl.constexpr,
    COPIES: tl.constexpr,
    RANK: tl.constexpr,
) -> None:
    row, inside = tl.program_id(0).to(tl.int64), column < WIDTH
    values = values.to(tl.bfloat16).to(tl.float32)
    for copy in tl.static_range(COPIES):
        smoothed = values * tl.load(reciprocals + copy * WIDTH + column, inside, 1.0)
        rounded = as_nvfp4_holds(smoothed, tl.load(input_scales + copy))
        at = (copy * tl.num_programs(0) + row) * (WIDTH + RANK) + column
        tl.store(expanded + at, rounded, inside)


@triton.jit
def qwen_norm(
    hidden: tl.tensor,
    branch: tl.tensor,
    gate: tl.tensor,
    modulation: tl.tensor,
    epsilon: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    plain: tl.tensor,
    expanded: tl.tensor,
    reciprocals: tl.tensor,
    input_scales: tl.tensor,
    WIDTH: tl.constexpr,
    ROOM: tl.constexpr,
    PER_ROW: tl.constexpr,
    COPIES: tl.constexpr,
    RANK: tl.constexpr,
) -> None:
    """Adds gate × branch to `hidden` in place, and stores its modulated layer norm."""
    column = tl.arange(0, ROOM)
    at, inside = tl.program_id(0).to(tl.int64) * WIDTH + column, column < WIDTH
    x = tl.load(hidden + at, inside, 0.0).to(tl.float32)
    if branch is not None:
        added = tl.load(branch + at, inside, 0.0).to(tl.float32)
        x += added * tl.load(gate + column, inside, 0.0).to(tl.float32)
        tl.store(hidden + at, x.to(tl.bfloat16), inside)
    x = tl.where(inside, x - tl.sum(x) / WIDTH, 0.0)
    x *= tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon)
    x *= 1.0 + tl.load(modulation + column, inside, 0.0).to(tl.float32)
    if codes is not None:
        _store_fp8(x, codes + at, inside, scales, PER_ROW)
    if expanded is not None:
        tl.store(plain + at, x.to(tl.bfloat16), inside)
        _store_nvfp4(x, column, expanded, reciprocals, input_scales, WIDTH, COPIES, RANK)


@triton.jit
def qwen_activate(
    values: tl.tensor,
    gates: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    plain: tl.tensor,
    expanded: tl.tensor,
    reciprocals: tl.tensor,
    input_scales: tl.tensor,
    WIDTH: tl.constexpr,
    ROOM: tl.constexpr,
    PER_ROW: tl.constexpr,
    COPIES: tl.constexpr,
    RANK: tl.constexpr,
) -> None:
    """Stores values × silu(gates), or the values alone. Without row scales, a row may be cut."""
    column = tl.program_id(1) * ROOM + tl.arange(0, ROOM)
    at, inside = tl.program_id(0).to(tl.int64) * WIDTH + column, column < WIDTH
    x = tl.load(values + at, inside, 0.0).to(tl.float32)
    if gates is not None:
        gate = tl.load(gates + at, inside, 0.0).to(tl.float32)
        x *= gate * tl.sigmoid(gate)
        if plain is not None:
            tl.store(plain + at, x.to(tl.bfloat16), inside)
    if codes is not None:
        _store_fp8(x, codes + at, inside, scales, PER_ROW)
    if expanded is not None:
        _store_nvfp4(x, column, expanded, reciprocals, input_scales, WIDTH, COPIES, RANK)


@triton.jit
def _normed_and_turned(
    x: tl.tensor, weight: tl.tensor, cos: tl.tensor, sin: tl.tensor, epsilon: tl.tensor
) -> tl.tensor:
    x = x.to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / x.shape[1] + epsilon) * weight.to(tl.float32)
    even, odd = x.reshape(x.shape[0], x.shape[1] // 2, 2).split()
    return (x * cos + tl.join(odd, even).reshape(x.shape[0], x.shape[1]) * sin).to(tl.bfloat16)


@triton.jit(do_not_specialize=["tokens"])
def qwen_rotate(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    q_weight: tl.tensor,
    k_weight: tl.tensor,
    table: tl.tensor,
    prefix_k: tl.tensor,
    prefix_v: tl.tensor,
    tokens: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    ROOM: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
) -> None:
    """Norms and rotates q and k in place. The rows of k and v past `tokens` get the prompt's."""
    token = tl.program_id(0).to(tl.int64)
    head, channel = tl.arange(0, ROOM)[:, None], tl.arange(0, HEAD_WIDTH)[None, :]
    at, inside = (token * HEADS + head) * HEAD_WIDTH + channel, head < HEADS
    if token < tokens:
        cos = tl.load(table + token * 2 * HEAD_WIDTH + channel)
        sin = tl.load(table + (token * 2 + 1) * HEAD_WIDTH + channel)
        queries, keys = tl.load(q + at, inside, 0.0), tl.load(k + at, inside, 0.0)
        queries = _normed_and_turned(queries, tl.load(q_weight + channel), cos, sin, epsilon)
        keys = _normed_and_turned(keys, tl.load(k_weight + channel), cos, sin, epsilon)
        tl.store(q + at, queries, inside)
        tl.store(k + at, keys, inside)
    else:
        source = ((token - tokens) * HEADS + head) * HEAD_WIDTH + channel
        tl.store(k + at, tl.load(prefix_k + source, inside), inside)
        tl.store(v + at, tl.load(prefix_v + source, inside), inside)
