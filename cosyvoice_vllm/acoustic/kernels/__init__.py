"""Runs the flow's and the vocoder's operations on a GPU, as Triton kernels.

Launches depend on shapes alone, so CUDA graphs can hold them. Sums are kept in float32, and float32
inputs never go through TF32.
"""

import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.kernels import tiles
from cosyvoice_vllm.acoustic.kernels.attention import attention_kernel
from cosyvoice_vllm.acoustic.kernels.grouped import grouped_mish_kernel
from cosyvoice_vllm.acoustic.kernels.products import conv_kernel, norm_linear_kernel
from cosyvoice_vllm.acoustic.kernels.rowwise import (
    causal_taps_kernel,
    norm_kernel,
    snake_kernel,
)
from cosyvoice_vllm.acoustic.layers import Linear, Norm
from cosyvoice_vllm.acoustic.ops import (
    MODULATION_EPS,
    NORM_EPS,
    SNAKE_EPS,
    TAIL,
    Activation,
    Ops,
    RelativePositions,
)
from cosyvoice_vllm.gpu.kernels import Card, Tile, choose_tile

_BLOCK_ROWS = 100  # 50 frames in two guidance branches
_ROW_ELEMENTS = 2048  # that one program of a row-wise kernel handles
_NOTHING_FUSED = {
    **dict.fromkeys(["rotations", "gate", "residual", "alpha", "mask"]),
    "TURNED": 0,
    "TANH_GELU": False,
}


class TritonOps(Ops):
    """Launches one fused kernel for each operation. `Ops` says what each computes."""

    def __init__(self, device: torch.device) -> None:
        self._card = Card(device)

    def linear(self, x: Tensor, layer: Linear, residual: Tensor | None = None) -> Tensor:
        """Apply the layer and add the residual, in one matrix-product kernel."""
        tile = choose_tile(tiles.LINEAR, len(x) / _BLOCK_ROWS)
        return self._multiply(x, layer, tile, residual=residual)

    def conv(
        self,
        x: Tensor,
        layer: Linear,
        mask: Tensor,
        residual: Tensor | None = None,
        alpha: Tensor | None = None,
    ) -> Tensor:
        """Convolve as an implicit matrix product, with the residual, Snake and mask fused in."""
        tile = _by_outputs(tiles.CONV, x, layer)
        return self._multiply(x, layer, tile, residual=residual, alpha=alpha, mask=mask)

    def gelu_linear(self, x: Tensor, layer: Linear) -> Tensor:
        """Apply the layer, with GELU's tanh form fused into the product."""
        return self._multiply(x, layer, _by_outputs(tiles.DENSE, x, layer), TANH_GELU=True)

    def rotated_linear(self, x: Tensor, layer: Linear, rotations: Tensor) -> Tensor:
        """Project to queries, keys and values, with RoPE fused into the product."""
        tile = _by_outputs(tiles.DENSE, x, layer)
        return self._multiply(x, layer, tile, rotations=rotations, TURNED=2 * rotations.shape[1])

    def add_gated(self, total: Tensor, x: Tensor, layer: Linear, gate: Tensor) -> None:
        """Add the layer's gated output to `total`, which the product's kernel writes in place."""
        tile = _by_outputs(tiles.DENSE, x, layer)
        self._multiply(x, layer, tile, total, gate=gate, residual=total)

    def norm_linear(
        self, x: Tensor, layer: Linear, activation: Activation = None, eps: float = NORM_EPS
    ) -> Tensor:
        """Apply LayerNorm, the layer and the activation: in half precision, as one kernel."""
        if x.itemsize == 4 and not x.is_cpu:  # whole float32 rows would spill kilobytes a thread
            return super().norm_linear(x, layer, activation, eps)
        num_rows, width = x.shape
        num_outputs = layer.num_outputs
        tile = choose_tile(tiles.NORM_LINEAR, num_rows / _BLOCK_ROWS)
        depth = _padded(width)
        row_bytes = depth * x.itemsize
        if row_bytes > 512:  # the tiles are tuned for the estimator's rows
            tile = Tile(32, 32, tile.depth, 4, 1)
        out = x.new_empty(num_rows, num_outputs)
        grid = cdiv(num_outputs, tile.columns * tile.depth), cdiv(num_rows, tile.rows)
        norm_linear_kernel[grid](
            x,
            layer.weight,
            layer.bias,
            out,
            num_rows,
            num_outputs,
            tile.depth,
            eps,
            WIDTH=width,
            ACTIVATION=activation,
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=depth,
            **self._card.options(tile, tile.columns * row_bytes, tile.rows * row_bytes),
        )
        return out

    def norm_mish(self, x: Tensor, norm: Norm, shift: Tensor | None = None) -> Tensor:
        """Apply LayerNorm and Mish, and add `shift`, in one pass over each row."""
        return self._norm(x, norm, shift, torch.empty_like(x), NORM_EPS, has_mish=True)

    def modulate(self, x: Tensor, norm: Norm, dtype: torch.dtype) -> Tensor:
        """Apply adaptive LayerNorm in one pass over each row, and store the result as `dtype`."""
        out = torch.empty_like(x, dtype=dtype)
        return self._norm(x, norm, None, out, MODULATION_EPS, has_mish=False)

    def snake(self, x: Tensor, alpha: Tensor) -> Tensor:
        """Apply the Snake activation in one kernel, with a short series for its sine."""
        out = torch.empty_like(x)
        rows, columns = _row_tile(x)
        snake_kernel[cdiv(len(x), rows),](
            x, alpha, out, *x.shape, SNAKE_EPS, rows, columns, **self._card.overlap
        )
        return out

    def causal_taps(self, x: Tensor, tails: Tensor, blocks: Blocks) -> Tensor:
        """Unfold a causal convolution's input, in a kernel that also reads and writes `tails`."""
        branches = tails.shape[1]
        width = x.shape[1]
        length = len(x) // branches // len(blocks)
        out = x.new_empty(len(x), (TAIL + 1) * width)
        rows, columns = _row_tile(x)
        causal_taps_kernel[cdiv(length, rows), len(blocks), branches](
            x,
            tails,
            blocks.table,
            out,
            *blocks.table.shape,
            length,
            width,
            TAIL,
            rows,
            columns,
            **self._card.overlap,
        )
        return out

    def grouped_mish(self, x: Tensor, layer: Linear, tails: Tensor, blocks: Blocks) -> Tensor:
        """Apply a grouped causal convolution and Mish, in a kernel that also keeps `tails`."""
        _, branches, tail, width = tails.shape
        length = len(x) // branches // len(blocks)
        tile = tiles.GROUPED if self._card.has_tensor_cores(x) else tiles.SMALLEST
        columns = _padded(layer.num_inputs)
        out = torch.empty_like(x)
        grid = len(blocks) * cdiv(length, tile.rows), width // layer.num_inputs, branches
        grouped_mish_kernel[grid](
            x,
            layer.weight,
            layer.bias,
            tails,
            blocks.table,
            out,
            *blocks.table.shape,
            WIDTH=width,
            GROUP=layer.num_inputs,
            LENGTH=length,
            TAIL=tail,
            ROWS=tile.rows,
            COLUMNS=columns,
            **self._card.options(tile, (tile.rows + columns) * columns * x.itemsize),
        )
        return out

    def attention(
        self, qkv: Tensor, pages: Tensor, blocks: Blocks, relative: RelativePositions | None = None
    ) -> Tensor:
        """Compute flash attention over the pages and the batch, and write the new pages."""
        _, branches, heads, _, length, size = pages.shape
        has_tensor_cores = self._card.has_tensor_cores(qkv)
        tile = choose_tile(tiles.ATTENTION, len(blocks)) if has_tensor_cores else tiles.SMALL
        table = None
        shift = None
        centre = 0
        if relative is not None:
            table = relative.table
            shift = relative.shift
            centre = relative.table.shape[1] // 2
            tile = tiles.RELATIVE_ATTENTION if has_tensor_cores else tiles.SMALLEST
        out = qkv.new_empty(len(qkv), heads * size)
        attention_kernel[len(blocks) * cdiv(length, tile.rows), heads, branches](
            qkv,
            pages,
            blocks.table,
            table,
            shift,
            out,
            *blocks.table.shape,
            centre,
            scale=math.log2(math.e) / math.sqrt(size),
            BRANCHES=branches,
            HEADS=heads,
            SIZE=size,
            LENGTH=length,
            PER_TOKEN=length // blocks.block_tokens,
            ROWS=tile.rows,
            KEYS=tile.columns,
            **self._card.options(tile, 2 * tile.columns * size * qkv.itemsize, 2**14),
        )
        return out

    def _multiply(
        self, x: Tensor, layer: Linear, tile: Tile, out: Tensor | None = None, **fused: Any
    ) -> Tensor:
        """Launch `conv_kernel`. `fused` are its arguments for what is to follow the product."""
        num_rows, num_inputs = x.shape
        num_outputs = layer.num_outputs
        tile = tile if self._card.has_tensor_cores(x) else tiles.SMALL
        columns = min(tile.columns, _padded(num_outputs))
        depth = min(tile.depth, _padded(num_inputs))
        out = x.new_empty(num_rows, num_outputs) if out is None else out
        conv_kernel[cdiv(num_rows, tile.rows) * cdiv(num_outputs, columns),](
            x,
            layer.weight,
            layer.bias,
            out,
            num_rows,
            num_inputs,
            num_outputs,
            layer.taps,
            layer.dilation,
            layer.behind,
            SNAKE_EPS,
            **{**_NOTHING_FUSED, **fused},
            ROWS=tile.rows,
            COLUMNS=columns,
            DEPTH=depth,
            **self._card.options(tile, (tile.rows + columns) * depth * x.itemsize),
        )
        return out

    def _norm(
        self, x: Tensor, norm: Norm, shift: Tensor | None, out: Tensor, eps: float, has_mish: bool
    ) -> Tensor:
        rows, columns = _row_tile(x)
        norm_kernel[cdiv(len(x), rows),](
            x,
            norm.gain,
            norm.bias,
            shift,
            out,
            *x.shape,
            eps,
            has_mish,
            rows,
            columns,
            **self._card.overlap,
        )
        return out


class TuringOps(TritonOps):
    """Serves a T4 with PyTorch's matrix products, as Triton uses no tensor cores before Ampere.

    What reads the block table stays a kernel. So nothing waits for the host, and graphs still hold
    a whole batch.
    """

    linear = Ops.linear
    norm_linear = Ops.norm_linear
    gelu_linear = Ops.gelu_linear
    rotated_linear = Ops.rotated_linear
    add_gated = Ops.add_gated
    conv = Ops.conv

    def _masked(self, y: Tensor, mask: Tensor) -> Tensor:
        return y.where(mask[:, None], 0)  # `nonzero` would wait for the device


def ops_for(device: torch.device) -> TritonOps:
    """Choose the operations for a GPU."""
    return TuringOps(device) if Card(device).is_turing else TritonOps(device)


def _by_outputs(table: dict[int, Tile], x: Tensor, layer: Linear) -> Tile:
    return choose_tile(table, len(x) * layer.num_outputs / 1000)


def _padded(size: int) -> int:
    return max(16, next_power_of_2(size))


def _row_tile(x: Tensor) -> tuple[int, int]:
    columns = _padded(x.shape[1])
    return max(1, _ROW_ELEMENTS // columns), columns
