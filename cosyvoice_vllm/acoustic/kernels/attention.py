"""Attention of each block over its segment's cached pages and its run's rows of the batch."""

import triton
import triton.language as tl

from cosyvoice_vllm.acoustic import blocks
from cosyvoice_vllm.acoustic.kernels.common import wait_for_inputs

NUM_PAST = tl.constexpr(blocks.NUM_PAST)
FIRST_ROW = tl.constexpr(blocks.FIRST_ROW)
NUM_VISIBLE = tl.constexpr(blocks.NUM_VISIBLE)
WRITE_PAGE = tl.constexpr(blocks.WRITE_PAGE)
PAGES = tl.constexpr(blocks.PAGES)


@triton.jit
def _position_scores(
    query: tl.tensor,
    table: tl.tensor,
    distance: tl.tensor,
    centre: tl.tensor,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """`distance` is from the tile's first key to its first query. ROWS is at most KEYS."""
    index = (centre + distance - (KEYS - 1) + tl.arange(0, 2 * KEYS))[None, :]
    is_known = (index >= 0) & (index <= 2 * centre)
    vectors = tl.load(table + index * SIZE + tl.arange(0, SIZE)[:, None], is_known, 0.0)
    scores = tl.dot(query, vectors, input_precision="ieee")
    diagonals = tl.arange(0, ROWS)[:, None] - tl.arange(0, KEYS)[None, :] + (KEYS - 1)
    return tl.gather(scores, diagonals, 1)


@triton.jit
def _accumulate(
    total: tl.tensor,
    peak: tl.tensor,
    mass: tl.tensor,
    scores: tl.tensor,
    is_key: tl.tensor,
    value: tl.tensor,
    scale: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One tile of the running softmax, in base 2."""
    scores = tl.where(is_key[None, :], scores * scale, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights = tl.exp2(scores - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    total = tl.dot(weights.to(value.dtype), value, total * decay[:, None], input_precision="ieee")
    return total, new_peak, mass * decay + tl.sum(weights, 1)


@triton.jit(do_not_specialize=["num_blocks", "table_width", "centre"])
def attention_kernel(
    qkv: tl.tensor,
    pages: tl.tensor,
    table: tl.tensor,
    position_table: tl.tensor,
    position_shift: tl.tensor,
    out: tl.tensor,
    num_blocks: tl.tensor,
    table_width: tl.tensor,
    centre: tl.tensor,
    scale: tl.tensor,
    BRANCHES: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    LENGTH: tl.constexpr,
    PER_TOKEN: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The grid is tiles of queries, heads, branches. Each tile also caches its keys and values."""
    WIDTH: tl.constexpr = HEADS * SIZE
    PAGE: tl.constexpr = BRANCHES * HEADS * 2 * LENGTH * SIZE
    TILES: tl.constexpr = (LENGTH + ROWS - 1) // ROWS
    block, head, branch = tl.program_id(0) // TILES, tl.program_id(1), tl.program_id(2)
    entry = table + block * table_width
    first_row, write_page = tl.load(entry + FIRST_ROW), tl.load(entry + WRITE_PAGE)
    num_cached = tl.load(entry + NUM_PAST) * LENGTH
    num_fresh = tl.load(entry + NUM_VISIBLE) * PER_TOKEN

    first_query = tl.program_id(0) % TILES * ROWS
    positions = (first_query + tl.arange(0, ROWS))[:, None]
    is_query = positions < LENGTH
    channels = tl.arange(0, SIZE)[None, :]
    rows = (branch * num_blocks + block) * LENGTH + positions
    qkv += head * SIZE + channels
    pages += (branch * HEADS + head) * 2 * LENGTH * SIZE + channels

    wait_for_inputs(OVERLAP)
    query = tl.load(qkv + rows * 3 * WIDTH, is_query, 0.0)
    if position_table is not None:
        position_table += head * (2 * centre + 1) * SIZE
        shifted = query + tl.load(position_shift + head * SIZE + channels)
        first_query += (block - first_row) * LENGTH

    total = tl.zeros((ROWS, SIZE), tl.float32)
    peak = tl.full((ROWS,), float("-inf"), tl.float32)
    mass = tl.zeros((ROWS,), tl.float32)
    for start in range(0, num_cached, KEYS):
        keys = start + tl.arange(0, KEYS)
        is_key = keys < num_cached
        page = tl.load(entry + PAGES + keys // LENGTH, is_key, 0)
        cached = pages + (page * PAGE + keys % LENGTH * SIZE)[:, None]
        key = tl.load(cached, is_key[:, None], 0.0)
        value = tl.load(cached + LENGTH * SIZE, is_key[:, None], 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee")
        if position_table is not None:
            distance = num_cached + first_query - start
            scores += _position_scores(shifted, position_table, distance, centre, ROWS, KEYS, SIZE)
        total, peak, mass = _accumulate(total, peak, mass, scores, is_key, value, scale)

    for start in range(0, num_fresh, KEYS):
        keys = start + tl.arange(0, KEYS)
        is_key = keys < num_fresh
        fresh = qkv + (((branch * num_blocks + first_row) * LENGTH + keys) * 3 * WIDTH)[:, None]
        key = tl.load(fresh + WIDTH, is_key[:, None], 0.0)
        value = tl.load(fresh + 2 * WIDTH, is_key[:, None], 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee")
        if position_table is not None:
            distance = first_query - start
            scores += _position_scores(shifted, position_table, distance, centre, ROWS, KEYS, SIZE)
        total, peak, mass = _accumulate(total, peak, mass, scores, is_key, value, scale)

    result = (total / mass[:, None]).to(out.dtype.element_ty)
    tl.store(out + rows * WIDTH + head * SIZE + channels, result, is_query)
    if write_page >= 0:
        for part in tl.static_range(2):
            own = tl.load(qkv + (rows * 3 + 1 + part) * WIDTH, is_query, 0.0)
            tl.store(pages + write_page * PAGE + (part * LENGTH + positions) * SIZE, own, is_query)
