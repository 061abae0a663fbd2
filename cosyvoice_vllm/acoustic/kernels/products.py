"""Computes matrix products, with the norms and activations around them fused in."""

import triton
import triton.language as tl

from cosyvoice_vllm.acoustic.kernels.common import normalise, snake
from cosyvoice_vllm.gpu.kernels import wait_for_inputs


@triton.jit
def _rotated(
    y: tl.tensor,
    rotations: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    num_rows: tl.tensor,
    width: tl.tensor,
    TURNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Apply RoPE to a tile of queries, keys and values, each `width` wide. Most need none."""
    is_turned = (columns % width < TURNED) & (columns < 2 * width)
    if tl.max(is_turned.to(tl.int32)) > 0:
        own = rotations + rows[:, None] * TURNED + (columns % width)[None, :]
        rotation = tl.load(own, (rows < num_rows)[:, None] & is_turned[None, :], 0.0)
        cosine, sine = tl.split(tl.reshape(rotation, (ROWS, COLUMNS // 2, 2)))
        even, odd = tl.split(tl.reshape(y, (ROWS, COLUMNS // 2, 2)))
        pairs = tl.join(even * cosine - odd * sine, odd * cosine + even * sine)
        y = tl.where(is_turned[None, :], tl.reshape(pairs, (ROWS, COLUMNS)), y)
    return y


@triton.jit(do_not_specialize=["num_rows", "taps", "dilation", "behind"])
def conv_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    num_rows: tl.tensor,
    num_inputs: tl.tensor,
    num_outputs: tl.tensor,
    taps: tl.tensor,
    dilation: tl.tensor,
    behind: tl.tensor,
    snake_eps: tl.tensor,
    rotations: tl.tensor,
    gate: tl.tensor,
    residual: tl.tensor,
    alpha: tl.tensor,
    mask: tl.tensor,
    TURNED: tl.constexpr,
    TANH_GELU: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A convolution along the rows; with one tap, a linear layer.

    Each of the tensors from `rotations` to `mask` may be None. They apply in that order.
    """
    column_tiles = tl.cdiv(num_outputs, COLUMNS)
    rows = tl.program_id(0) // column_tiles * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % column_tiles * COLUMNS + tl.arange(0, COLUMNS)
    is_column = (columns < num_outputs)[None, :]
    weight += columns[None, :] * (taps * num_inputs)
    offset = tl.load(bias + columns[None, :], is_column, 0.0).to(tl.float32)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    depth_tiles = tl.cdiv(num_inputs, DEPTH)

    wait_for_inputs(OVERLAP)
    for index in range(taps * depth_tiles):
        tap = index // depth_tiles
        inputs = (index - tap * depth_tiles) * DEPTH + tl.arange(0, DEPTH)
        source = (rows + (tap * dilation - behind))[:, None]
        is_read = (source >= 0) & (source < num_rows) & (inputs < num_inputs)[None, :]
        a = tl.load(x + source * num_inputs + inputs[None, :], is_read, 0.0)
        is_weight = is_column & (inputs < num_inputs)[:, None]
        b = tl.load(weight + tap * num_inputs + inputs[:, None], is_weight, 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")

    where = rows[:, None] * num_outputs + columns[None, :]
    is_written = (rows < num_rows)[:, None] & is_column
    total += offset
    if TANH_GELU:
        total *= tl.sigmoid(total * (1.5957691216057308 + 0.07135481627260025 * total * total))
    if rotations is not None:
        width = num_outputs // 3
        total = _rotated(total, rotations, rows, columns, num_rows, width, TURNED, ROWS, COLUMNS)
    if gate is not None:
        total *= tl.load(gate + columns[None, :], is_column, 0.0)
    if residual is not None:
        total += tl.load(residual + where, is_written, 0.0).to(tl.float32)
    if alpha is not None:
        total = snake(total, tl.load(alpha + columns[None, :], is_column, 1.0), snake_eps)
    if mask is not None:
        total = tl.where(tl.load(mask + rows, rows < num_rows, 0)[:, None] != 0, total, 0.0)
    tl.store(out + where, total.to(out.dtype.element_ty), is_written)


@triton.jit(do_not_specialize=["num_rows", "repeats"])
def norm_linear_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    num_rows: tl.tensor,
    num_outputs: tl.tensor,
    repeats: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Compute `Ops.norm_linear`. A program normalises its rows once for `repeats` column tiles."""
    rows = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    inputs = tl.arange(0, DEPTH)
    is_input = inputs < WIDTH

    wait_for_inputs(OVERLAP)
    a = tl.load(x + rows * WIDTH + inputs[None, :], (rows < num_rows) & is_input[None, :], 0.0)
    a = normalise(a.to(tl.float32), is_input[None, :], WIDTH, eps).to(x.dtype.element_ty)
    for index in range(repeats):
        columns = ((tl.program_id(0) * repeats + index) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
        is_column = columns < num_outputs
        b = tl.load(weight + columns * WIDTH + inputs[:, None], is_column & is_input[:, None], 0.0)
        y = tl.dot(a, b, input_precision="ieee")
        y += tl.load(bias + columns, is_column, 0.0).to(tl.float32)
        if ACTIVATION == "gelu":
            y *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476)
        elif ACTIVATION == "silu":
            y *= tl.sigmoid(y)
        is_written = (rows < num_rows) & is_column
        tl.store(out + rows * num_outputs + columns, y.to(out.dtype.element_ty), is_written)
