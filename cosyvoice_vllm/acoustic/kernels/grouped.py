"""Computes a wide, grouped causal convolution, over a run and the page before it."""

import triton
import triton.language as tl

from cosyvoice_vllm.acoustic.kernels.common import FIRST_ROW, NUM_PAST, PAGES, WRITE_PAGE, mish
from cosyvoice_vllm.gpu.kernels import wait_for_inputs


@triton.jit(do_not_specialize=["num_blocks", "table_width"])
def grouped_mish_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    tails: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    num_blocks: tl.tensor,
    table_width: tl.tensor,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    LENGTH: tl.constexpr,
    TAIL: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Compute `Ops.grouped_mish`, on a grid of position tiles, groups and branches."""
    TILES: tl.constexpr = (LENGTH + ROWS - 1) // ROWS
    block = tl.program_id(0) // TILES
    branch = tl.program_id(2)
    branches = tl.num_programs(2)
    entry = table + block * table_width
    num_past = tl.load(entry + NUM_PAST)
    write_page = tl.load(entry + WRITE_PAGE)
    starts_run = tl.load(entry + FIRST_ROW) == block
    last_page = tl.load(entry + PAGES + tl.maximum(num_past - 1, 0))

    positions = (tl.program_id(0) % TILES * ROWS + tl.arange(0, ROWS))[:, None]
    members = tl.arange(0, COLUMNS)
    channels = (tl.program_id(1) * GROUP + members)[None, :]
    is_member = (members < GROUP)[None, :]
    is_used = (positions < LENGTH) & is_member
    own = ((branch * num_blocks + block) * LENGTH + positions) * WIDTH + channels
    cached = tails + ((last_page * branches + branch) * TAIL + positions) * WIDTH + channels
    weight += channels * ((TAIL + 1) * GROUP) + members[:, None]
    is_weight = is_member & (members < GROUP)[:, None]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)

    wait_for_inputs(OVERLAP)
    for tap in range(TAIL + 1):
        is_before = starts_run & (positions + tap < TAIL)
        source = tl.where(is_before, cached + tap * WIDTH, x + own + (tap - TAIL) * WIDTH)
        a = tl.load(source, is_used & (~is_before | (num_past > 0)), 0.0)
        b = tl.load(weight + tap * GROUP, is_weight, 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
    total += tl.load(bias + channels, is_member, 0.0).to(tl.float32)
    tl.store(out + own, mish(total).to(out.dtype.element_ty), is_used)

    index = positions - (LENGTH - TAIL)
    is_kept = is_used & (index >= 0) & (write_page >= 0)
    kept = tails + ((write_page * branches + branch) * TAIL + index) * WIDTH + channels
    tl.store(kept, tl.load(x + own, is_kept, 0.0), is_kept)
