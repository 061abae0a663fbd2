"""A layer is five kernels: four matrix products with all else fused in, and attention.

From Hopper on (OVERLAP), each starts while the one before it still runs, and fetches its weights
meanwhile. Until its wait, it may read only what was there before the step began.
"""

import triton
import triton.language as tl

from cosyvoice_vllm.lm.paged import ops

POSITION = tl.constexpr(ops.POSITION)
ROW = tl.constexpr(ops.ROW)


@triton.jit
def _prefetch(start: tl.tensor, count: tl.tensor) -> None:
    """Have the L2 cache fetch `count` values of 16 bits, 64 to a line."""
    for first in range(0, count, 512 * 64):
        lines = start + tl.minimum(first + tl.arange(0, 512) * 64, count - 1)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [lines], tl.int32, False, 1
        )


@triton.jit
def _product(
    x: tl.tensor,
    weight: tl.tensor,
    num_rows: tl.tensor,
    eps: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> tl.tensor:
    """This program's tile of x times the weight. With `eps`, x is RMS-normalised first."""
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    first = tl.program_id(1) * COLUMNS
    columns = (first + tl.arange(0, COLUMNS))[None, :]
    if OVERLAP:
        if tl.program_id(0) == 0:
            _prefetch(weight + first * INPUTS, tl.minimum(COLUMNS, OUTPUTS - first) * INPUTS)
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS,), tl.float32)
    for start in range(0, INPUTS, DEPTH):
        inputs = start + tl.arange(0, DEPTH)
        is_read = (rows < num_rows) & (inputs < INPUTS)[None, :]
        a = tl.load(x + rows * INPUTS + inputs[None, :], is_read, 0.0)
        is_weight = (columns < OUTPUTS) & (inputs < INPUTS)[:, None]
        b = tl.load(weight + columns * INPUTS + inputs[:, None], is_weight, 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
        if eps is not None:
            squares += tl.sum(a.to(tl.float32) * a.to(tl.float32), 1)
    if eps is not None:
        total *= tl.rsqrt(squares / INPUTS + eps)[:, None]
    return total


@triton.jit(do_not_specialize=["num_rows"])
def add_product_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    num_rows: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    y = _product(x, weight, num_rows, None, INPUTS, OUTPUTS, ROWS, COLUMNS, DEPTH, OVERLAP)
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    out += rows * OUTPUTS + columns
    is_used = (rows < num_rows) & (columns < OUTPUTS)
    y += tl.load(out, is_used, 0.0).to(tl.float32)
    tl.store(out, y.to(x.dtype.element_ty), is_used)


@triton.jit(do_not_specialize=["num_rows"])
def gate_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    num_rows: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    y = _product(x, weight, num_rows, eps, INPUTS, OUTPUTS, ROWS, COLUMNS, DEPTH, OVERLAP)
    gate, value = tl.split(tl.reshape(y, (ROWS, COLUMNS // 2, 2)))
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    pairs = (tl.program_id(1) * (COLUMNS // 2) + tl.arange(0, COLUMNS // 2))[None, :]
    result = (gate * tl.sigmoid(gate) * value).to(x.dtype.element_ty)
    is_used = (rows < num_rows) & (pairs < OUTPUTS // 2)
    tl.store(out + rows * (OUTPUTS // 2) + pairs, result, is_used)


@triton.jit(do_not_specialize=["num_rows"])
def queries_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    bias: tl.tensor,
    rotations: tl.tensor,
    cache: tl.tensor,
    table: tl.tensor,
    blocks: tl.tensor,
    num_rows: tl.tensor,
    MAX_BLOCKS: tl.constexpr,
    BLOCK: tl.constexpr,
    SIZE: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The outputs are INPUTS of queries, and then keys and values."""
    CACHED: tl.constexpr = OUTPUTS - INPUTS
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    position = tl.load(table + rows * 3 + POSITION, rows < num_rows, -1)
    row, is_used = tl.load(table + rows * 3 + ROW, rows < num_rows, 0), position >= 0
    block = tl.load(blocks + row * MAX_BLOCKS + position // BLOCK, is_used, 0)
    offset = tl.load(bias + columns, columns < OUTPUTS, 0.0).to(tl.float32)

    y = offset + _product(x, weight, num_rows, eps, INPUTS, OUTPUTS, ROWS, COLUMNS, DEPTH, OVERLAP)
    is_rotated = columns < OUTPUTS - CACHED // 2
    rotation = tl.load(rotations + rows * SIZE + columns % SIZE, rows < num_rows, 0.0)
    cosine, sine = tl.split(tl.reshape(rotation, (ROWS, COLUMNS // 2, 2)))
    first, second = tl.split(tl.reshape(y, (ROWS, COLUMNS // 2, 2)))
    turned = tl.join(first * cosine - second * sine, second * cosine + first * sine)
    y = tl.where(is_rotated, tl.reshape(turned, (ROWS, COLUMNS)), y).to(x.dtype.element_ty)

    tl.store(out + rows * INPUTS + columns, y, (rows < num_rows) & (columns < INPUTS))
    cache += (block * BLOCK + position % BLOCK) * CACHED + (columns - INPUTS)
    tl.store(cache, y, is_used & (columns >= INPUTS) & (columns < OUTPUTS))


@triton.jit
def attend_kernel(
    queries: tl.tensor,
    cache: tl.tensor,
    table: tl.tensor,
    blocks: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    MAX_BLOCKS: tl.constexpr,
    BLOCK: tl.constexpr,
    SIZE: tl.constexpr,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    PADDED_GROUP: tl.constexpr,
    KEYS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The grid is inputs, and the cache's heads. Each has a GROUP of queries. Base 2 is used."""
    index, head = tl.program_id(0), tl.program_id(1)
    length = (tl.load(table + index * 3 + POSITION) + 1).to(tl.int32)
    blocks += tl.load(table + index * 3 + ROW) * MAX_BLOCKS
    members, channels = tl.arange(0, PADDED_GROUP)[:, None], tl.arange(0, SIZE)[None, :]
    own = ((index * HEADS + head) * GROUP + members) * SIZE + channels
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()

    query = tl.load(queries + own, members < GROUP, 0.0)
    total = tl.zeros((PADDED_GROUP, SIZE), tl.float32)
    peak = tl.full((PADDED_GROUP,), float("-inf"), tl.float32)
    mass = tl.zeros((PADDED_GROUP,), tl.float32)
    for start in range(0, length, KEYS):
        positions = start + tl.arange(0, KEYS)
        is_key = positions < length
        slots = tl.load(blocks + positions // BLOCK, is_key, 0) * BLOCK + positions % BLOCK
        cached = cache + ((slots * 2 * HEADS + head) * SIZE)[:, None] + channels
        key = tl.load(cached, is_key[:, None], 0.0)
        value = tl.load(cached + HEADS * SIZE, is_key[:, None], 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        scores = tl.where(is_key[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total *= decay[:, None]
        total = tl.dot(weights.to(value.dtype), value, total, input_precision="ieee")
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
    result = total / tl.where(length > 0, mass, 1.0)[:, None]
    tl.store(out + own, result.to(out.dtype.element_ty), members < GROUP)
