"""Holds the kernels that have no matrix product: norms, Snake, and a convolution's unfolding."""

import triton
import triton.language as tl

from cosyvoice_vllm.acoustic.kernels.common import (
    FIRST_ROW,
    NUM_PAST,
    PAGES,
    WRITE_PAGE,
    mish,
    normalise,
    snake,
)
from cosyvoice_vllm.gpu.kernels import wait_for_inputs


@triton.jit(do_not_specialize=["num_rows"])
def norm_kernel(
    x: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    num_rows: tl.tensor,
    width: tl.tensor,
    eps: tl.tensor,
    MISH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Apply LayerNorm to each row, and then Mish and a shift if they are asked for."""
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    is_column = columns < width
    is_used = (rows < num_rows) & is_column
    scale = tl.load(gain + columns, is_column, 0.0).to(tl.float32)
    offset = tl.load(bias + columns, is_column, 0.0).to(tl.float32)

    wait_for_inputs(OVERLAP)
    y = tl.load(x + rows * width + columns, is_used, 0.0).to(tl.float32)
    y = normalise(y, is_column, width, eps) * scale + offset
    if MISH:
        y = mish(y)
    if shift is not None:
        y += tl.load(shift + columns, is_column, 0.0).to(tl.float32)
    tl.store(out + rows * width + columns, y.to(out.dtype.element_ty), is_used)


@triton.jit(do_not_specialize=["num_rows"])
def snake_kernel(
    x: tl.tensor,
    alpha: tl.tensor,
    out: tl.tensor,
    num_rows: tl.tensor,
    width: tl.tensor,
    eps: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Compute `Ops.snake`."""
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    is_used = (rows < num_rows) & (columns < width)
    alphas = tl.load(alpha + columns, columns < width, 1.0)

    wait_for_inputs(OVERLAP)
    y = snake(tl.load(x + rows * width + columns, is_used, 0.0).to(tl.float32), alphas, eps)
    tl.store(out + rows * width + columns, y.to(out.dtype.element_ty), is_used)


@triton.jit(do_not_specialize=["num_blocks", "table_width", "length"])
def causal_taps_kernel(
    x: tl.tensor,
    tails: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    num_blocks: tl.tensor,
    table_width: tl.tensor,
    length: tl.tensor,
    width: tl.tensor,
    TAIL: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Compute `Ops.causal_taps`, on a grid of position tiles, blocks and branches."""
    block = tl.program_id(1)
    branch = tl.program_id(2)
    branches = tl.num_programs(2)
    entry = table + block * table_width
    num_past = tl.load(entry + NUM_PAST)
    write_page = tl.load(entry + WRITE_PAGE)
    starts_run = tl.load(entry + FIRST_ROW) == block
    last_page = tl.load(entry + PAGES + tl.maximum(num_past - 1, 0))

    positions = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    rows = (branch * num_blocks + block) * length + positions
    columns = tl.arange(0, COLUMNS)[None, :]
    is_used = (positions < length) & (columns < width)

    wait_for_inputs(OVERLAP)
    for tap in tl.static_range(TAIL + 1):
        is_before = starts_run & (positions + tap < TAIL)
        value = tl.load(x + (rows + tap - TAIL) * width + columns, is_used & ~is_before, 0.0)
        if tap < TAIL:
            cached = tails + ((last_page * branches + branch) * TAIL + positions + tap) * width
            earlier = tl.load(cached + columns, is_used & is_before & (num_past > 0), 0.0)
            value = tl.where(is_before, earlier, value)
        else:
            index = positions - (length - TAIL)
            kept = tails + ((write_page * branches + branch) * TAIL + index) * width
            tl.store(kept + columns, value, is_used & (index >= 0) & (write_page >= 0))
        tl.store(out + (rows * (TAIL + 1) + tap) * width + columns, value, is_used)
