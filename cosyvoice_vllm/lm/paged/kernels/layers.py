"""A layer is five kernels: four matrix products with all else fused in, and attention.

From Hopper on (OVERLAP), each starts while the one before it still runs, and fetches its weights
meanwhile. Until its wait, it may read only what was there before the step began.
"""

import triton
import triton.language as tl

from cosyvoice_vllm.gpu.kernels import softmax_step, wait_for_inputs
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
    """Compute this program's tile of x times the weight. With `eps`, apply RMSNorm to x first."""
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    first = tl.program_id(1) * COLUMNS
    columns = (first + tl.arange(0, COLUMNS))[None, :]
    if OVERLAP:
        if tl.program_id(0) == 0:
            _prefetch(weight + first * INPUTS, tl.minimum(COLUMNS, OUTPUTS - first) * INPUTS)
        wait_for_inputs(OVERLAP)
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
    """Add a projection of x to the residual stream in `out`."""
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
    """Apply RMSNorm, the fused gate and up projections, and SwiGLU."""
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
    kv_blocks: tl.tensor,
    num_rows: tl.tensor,
    MAX_KV_BLOCKS: tl.constexpr,
    KV_BLOCK: tl.constexpr,
    SIZE: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Apply RMSNorm, the QKV projection and RoPE, and write keys and values to the KV cache.

    The outputs are INPUTS of queries, and then keys and values.
    """
    CACHED: tl.constexpr = OUTPUTS - INPUTS
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    position = tl.load(table + rows * 3 + POSITION, rows < num_rows, -1)
    row = tl.load(table + rows * 3 + ROW, rows < num_rows, 0)
    is_used = position >= 0
    kv_block = tl.load(kv_blocks + row * MAX_KV_BLOCKS + position // KV_BLOCK, is_used, 0)
    offset = tl.load(bias + columns, columns < OUTPUTS, 0.0).to(tl.float32)

    y = offset + _product(x, weight, num_rows, eps, INPUTS, OUTPUTS, ROWS, COLUMNS, DEPTH, OVERLAP)
    is_rotated = columns < OUTPUTS - CACHED // 2
    rotation = tl.load(rotations + rows * SIZE + columns % SIZE, rows < num_rows, 0.0)
    cosine, sine = tl.split(tl.reshape(rotation, (ROWS, COLUMNS // 2, 2)))
    first, second = tl.split(tl.reshape(y, (ROWS, COLUMNS // 2, 2)))
    turned = tl.join(first * cosine - second * sine, second * cosine + first * sine)
    y = tl.where(is_rotated, tl.reshape(turned, (ROWS, COLUMNS)), y).to(x.dtype.element_ty)

    tl.store(out + rows * INPUTS + columns, y, (rows < num_rows) & (columns < INPUTS))
    cache += (kv_block * KV_BLOCK + position % KV_BLOCK) * CACHED + (columns - INPUTS)
    tl.store(cache, y, is_used & (columns >= INPUTS) & (columns < OUTPUTS))


@triton.jit
def attend_kernel(
    queries: tl.tensor,
    cache: tl.tensor,
    table: tl.tensor,
    kv_blocks: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    MAX_KV_BLOCKS: tl.constexpr,
    KV_BLOCK: tl.constexpr,
    SIZE: tl.constexpr,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    PADDED_GROUP: tl.constexpr,
    KEYS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Compute paged attention, with one program for each input and KV head.

    Each KV head serves a GROUP of query heads.
    """
    index = tl.program_id(0)
    head = tl.program_id(1)
    length = (tl.load(table + index * 3 + POSITION) + 1).to(tl.int32)
    kv_blocks += tl.load(table + index * 3 + ROW) * MAX_KV_BLOCKS
    members = tl.arange(0, PADDED_GROUP)[:, None]
    channels = tl.arange(0, SIZE)[None, :]
    own = ((index * HEADS + head) * GROUP + members) * SIZE + channels
    wait_for_inputs(OVERLAP)

    query = tl.load(queries + own, members < GROUP, 0.0)
    total = tl.zeros((PADDED_GROUP, SIZE), tl.float32)
    peak = tl.full((PADDED_GROUP,), float("-inf"), tl.float32)
    mass = tl.zeros((PADDED_GROUP,), tl.float32)
    for start in range(0, length, KEYS):
        positions = start + tl.arange(0, KEYS)
        is_key = positions < length
        kv_block = tl.load(kv_blocks + positions // KV_BLOCK, is_key, 0)
        slots = kv_block * KV_BLOCK + positions % KV_BLOCK
        cached = cache + ((slots * 2 * HEADS + head) * SIZE)[:, None] + channels
        key = tl.load(cached, is_key[:, None], 0.0)
        value = tl.load(cached + HEADS * SIZE, is_key[:, None], 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee")
        total, peak, mass = softmax_step(total, peak, mass, scores, is_key, value, scale)
    result = total / tl.where(length > 0, mass, 1.0)[:, None]
    tl.store(out + own, result.to(out.dtype.element_ty), members < GROUP)
