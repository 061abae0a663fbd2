"""Samples as `sampling.sample` does under the model's own rule, in one kernel for its seventy."""

import triton
import triton.language as tl

from cosyvoice_vllm.lm.paged import ops

TOKEN, POSITION, ROW = map(tl.constexpr, (ops.TOKEN, ops.POSITION, ops.ROW))
LAST_INPUT = tl.constexpr(ops.LAST_INPUT)
NEXT_POSITION = tl.constexpr(ops.NEXT_POSITION)
NUM_DRAWN = tl.constexpr(ops.NUM_DRAWN)
MIN_DRAWN = tl.constexpr(ops.MIN_DRAWN)
HISTORY = tl.constexpr(ops.HISTORY)


@triton.jit
def _sum_of_others(values: tl.tensor, is_top: tl.tensor) -> tl.tensor:
    """The likeliest token is never subtracted from a total: it may hold all of it but 1e-30."""
    rest = tl.sum(tl.where(is_top, 0.0, values))
    return tl.where(is_top, rest, tl.sum(tl.where(is_top, values, 0.0)) + (rest - values))


@triton.jit
def draw_kernel(
    logits: tl.tensor,
    inputs: tl.tensor,
    rows: tl.tensor,
    draws: tl.tensor,
    OUTPUTS: tl.constexpr,
    NUM_SPEECH: tl.constexpr,
    EOS: tl.constexpr,
    PADDED: tl.constexpr,
    MAX_DRAWS: tl.constexpr,
    WINDOW: tl.constexpr,
    TOP_P: tl.constexpr,
    TOP_K: tl.constexpr,
    MIN_REPEATS: tl.constexpr,
) -> None:
    """Sample each row's next token in float64, and make it that row's next input."""
    row = tl.program_id(0)
    ids = tl.arange(0, PADDED)
    logits += row * OUTPUTS
    rows += row * (HISTORY + WINDOW + MAX_DRAWS)
    position = tl.load(rows + NEXT_POSITION)
    num_drawn = tl.load(rows + NUM_DRAWN)
    may_end = num_drawn >= tl.load(rows + MIN_DRAWN)
    is_allowed = (ids < NUM_SPEECH) | ((ids == EOS) & may_end)
    scores = tl.load(logits + ids, is_allowed, float("-inf"))
    peak = tl.max(scores).to(tl.float64)
    p = tl.exp(scores.to(tl.float64) - peak)
    total = tl.sum(p)
    p /= total

    # A positive float's bits order as its value does. Ties go to the lower id.
    keys = p.to(tl.float32).to(tl.int32, bitcast=True)
    is_top = ids == tl.min(tl.where(keys == tl.max(keys), ids, PADDED))
    mass = tl.zeros((), tl.float64)
    count = 0
    while (mass < tl.full((), TOP_P, tl.float64)) & (count < TOP_K) & (position >= 0):
        best = tl.min(tl.where(keys == tl.max(keys), ids, PADDED))
        keys = tl.where(ids == best, -1, keys)
        mass += tl.exp(tl.load(logits + best, best < OUTPUTS, 0.0).to(tl.float64) - peak) / total
        count += 1
    nucleus = tl.where(keys == -1, p, 0.0)
    nucleus /= tl.sum(nucleus)

    repeats = tl.zeros((PADDED,), tl.int32)
    for index in tl.static_range(WINDOW):
        repeats += (ids == tl.load(rows + HISTORY + num_drawn + index).to(tl.int32)).to(tl.int32)
    is_repeat = repeats >= MIN_REPEATS
    rest = tl.maximum(_sum_of_others(p, is_top), tl.full((), 1e-300, tl.float64))
    redraw = tl.where(is_repeat, nucleus / rest, 0.0)
    p = tl.where(is_repeat, 0.0, nucleus) + p * _sum_of_others(redraw, is_top)

    # A parallel sum may rise by a rounding error where p is zero, which must never be picked.
    below = tl.where(p > 0, tl.cumsum(p), 0.0)
    is_past = below > tl.load(draws + row * MAX_DRAWS + num_drawn) * tl.max(below)
    token = tl.min(tl.where(is_past, ids, OUTPUTS - 1))
    tl.store(rows + HISTORY + WINDOW + num_drawn, token)
    tl.store(inputs + row * 3 + TOKEN, token)
    tl.store(inputs + row * 3 + POSITION, position)
    tl.store(inputs + row * 3 + ROW, row)
    tl.store(rows + LAST_INPUT, row)
    tl.store(rows + NEXT_POSITION, position + (position >= 0).to(tl.int64))
    tl.store(rows + NUM_DRAWN, num_drawn + 1)
