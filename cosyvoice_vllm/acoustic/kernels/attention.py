"""Computes each block's attention over its segment's cached pages and its run's rows."""

import triton
import triton.language as tl

from cosyvoice_vllm.acoustic.kernels.common import (
    FIRST_ROW,
    NUM_PAST,
    NUM_VISIBLE,
    PAGES,
    WRITE_PAGE,
)
from cosyvoice_vllm.gpu.kernels import softmax_step, wait_for_inputs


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
    """Score one tile of queries and keys by their relative positions.

    `distance` is from the tile's first key to its first query. ROWS is at most KEYS.
    """
    index = (centre + distance - (KEYS - 1) + tl.arange(0, 2 * KEYS))[None, :]
    is_known = (index >= 0) & (index <= 2 * centre)
    vectors = tl.load(table + index * SIZE + tl.arange(0, SIZE)[:, None], is_known, 0.0)
    scores = tl.dot(query, vectors, input_precision="ieee")
    diagonals = tl.arange(0, ROWS)[:, None] - tl.arange(0, KEYS)[None, :] + (KEYS - 1)
    return tl.gather(scores, diagonals, 1)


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
    """Compute `Ops.attention`. Each tile of queries also caches its own keys and values.

    The grid is tiles of queries, heads, branches.
    """
    WIDTH: tl.constexpr = HEADS * SIZE
    PAGE: tl.constexpr = BRANCHES * HEADS * 2 * LENGTH * SIZE
    TILES: tl.constexpr = (LENGTH + ROWS - 1) // ROWS
    block = tl.program_id(0) // TILES
    head = tl.program_id(1)
    branch = tl.program_id(2)
    entry = table + block * table_width
    first_row = tl.load(entry + FIRST_ROW)
    write_page = tl.load(entry + WRITE_PAGE)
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
        total, peak, mass = softmax_step(total, peak, mass, scores, is_key, value, scale)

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
        total, peak, mass = softmax_step(total, peak, mass, scores, is_key, value, scale)

    result = (total / mass[:, None]).to(out.dtype.element_ty)
    tl.store(out + rows * WIDTH + head * SIZE + channels, result, is_query)
    if write_page >= 0:
        for part in tl.static_range(2):
            own = tl.load(qkv + (rows * 3 + 1 + part) * WIDTH, is_query, 0.0)
            tl.store(pages + write_page * PAGE + (part * LENGTH + positions) * SIZE, own, is_query)
