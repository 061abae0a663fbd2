"""Runs the LM's operations on a GPU, as Triton kernels.

Launches depend on shapes alone, so CUDA graphs can hold them. Sums are kept in float32, and float32
inputs never go through TF32.
"""

import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.gpu.kernels import Card, Tile, choose_tile
from cosyvoice_vllm.lm.paged.kernels.draw import draw_kernel
from cosyvoice_vllm.lm.paged.kernels.layers import (
    add_product_kernel,
    attend_kernel,
    gate_kernel,
    queries_kernel,
)
from cosyvoice_vllm.lm.paged.ops import Batch, Ops, Projection

_LEAST_DOT_SIZE = 16
# Without tensor cores, as in float32 or on a T4, a larger tile would not fit in the registers.
_SMALL_TILE = Tile(16, 32, 32, 4, 1)
# For half precision, by the number of inputs.
PROJECTION_TILES = {
    32: Tile(16, 16, 128, 4, 4),
    256: Tile(32, 64, 128, 4, 3),
    2048: Tile(64, 128, 64, 4, 3),
}
_GATE_UP_TILES = {
    32: Tile(16, 64, 128, 4, 3),
    256: Tile(64, 128, 64, 4, 3),
    2048: Tile(128, 128, 64, 8, 3),
}
_DOWN_TILES = {
    32: Tile(16, 16, 256, 4, 4),
    256: Tile(32, 32, 256, 4, 3),
    2048: Tile(64, 128, 64, 4, 3),
}
# Only the keys of one pass (`depth`), the warps and the stages count.
_ATTEND_TILES = {32: Tile(1, 1, 128, 4, 2), 2048: Tile(1, 1, 64, 4, 2)}


class TritonOps(Ops):
    """Launches one fused kernel for each operation. `Ops` says what each computes."""

    def __init__(self, device: torch.device) -> None:
        self._card = Card(device)

    def queries(
        self, x: Tensor, qkv: Projection, rope: Tensor, cache: Tensor, batch: Batch, out: Tensor
    ) -> None:
        """Apply RMSNorm, `qkv_proj` and RoPE in one kernel, which also writes the KV cache."""
        others = out, qkv.eps, qkv.bias, rope, cache, batch.inputs, batch.kv_blocks
        self._multiply(queries_kernel, PROJECTION_TILES, x, qkv, *others, **_kv_sizes(cache, batch))

    def attend(self, queries: Tensor, cache: Tensor, batch: Batch) -> Tensor:
        """Compute flash attention over the KV cache, with a program for each input and KV head."""
        out = torch.empty_like(queries)
        heads, size = cache.shape[3:]
        group = queries.shape[1] // (heads * size)
        tile = self._tile(_ATTEND_TILES, queries)
        attend_kernel[len(queries), heads](
            queries,
            cache,
            batch.inputs,
            batch.kv_blocks,
            out,
            math.log2(math.e) / math.sqrt(size),
            **_kv_sizes(cache, batch),
            HEADS=heads,
            GROUP=group,
            PADDED_GROUP=max(_LEAST_DOT_SIZE, next_power_of_2(group)),
            KEYS=tile.depth,
            **self._card.options(tile, 2 * tile.depth * size * queries.itemsize),
        )
        return out

    def gate(self, x: Tensor, gate_up: Projection) -> Tensor:
        """Apply RMSNorm, `gate_up_proj` and SwiGLU in one kernel."""
        assert isinstance(gate_up.weight, Tensor)
        out = x.new_empty(len(x), len(gate_up.weight) // 2)
        self._multiply(gate_kernel, _GATE_UP_TILES, x, gate_up, out, gate_up.eps)
        return out

    def add_product(self, total: Tensor, x: Tensor, layer: Projection) -> None:
        """Apply `o_proj` or `down_proj`, in a kernel that adds to the residual stream in place."""
        table = PROJECTION_TILES if x.shape == total.shape else _DOWN_TILES
        self._multiply(add_product_kernel, table, x, layer, total)

    def draw(
        self, logits: Tensor, batch: Batch, config: SamplingConfig, rules: Tensor | None = None
    ) -> None:
        """Sample in one kernel, or in PyTorch where a request's own rule needs a full sort."""
        if rules is not None:
            super().draw(logits, batch, config, rules)
            return
        draw_kernel[len(logits),](
            logits,
            batch.inputs,
            batch.rows,
            batch.draws,
            OUTPUTS=logits.shape[1],
            NUM_SPEECH=config.num_speech,
            EOS=config.eos,
            PADDED=next_power_of_2(logits.shape[1]),
            MAX_DRAWS=batch.draws.shape[1],
            WINDOW=config.window,
            TOP_P=config.top_p,
            TOP_K=config.top_k,
            MIN_REPEATS=config.min_repeats,
            num_warps=16,
        )

    def _multiply(
        self,
        kernel: Any,
        table: dict[int, Tile],
        x: Tensor,
        layer: Projection,
        *others: Any,
        **constants: int,
    ) -> None:
        weight = layer.weight
        assert isinstance(weight, Tensor)  # only a CPU packs its weights
        tile = self._tile(table, x)
        kernel[cdiv(len(x), tile.rows), cdiv(len(weight), tile.columns)](
            x,
            weight,
            *others,
            len(x),
            **constants,
            INPUTS=x.shape[1],
            OUTPUTS=len(weight),
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            **self._card.options(tile, (tile.rows + tile.columns) * tile.depth * x.itemsize),
        )

    def _tile(self, table: dict[int, Tile], x: Tensor) -> Tile:
        return choose_tile(table, len(x)) if self._card.has_tensor_cores(x) else _SMALL_TILE


def _kv_sizes(cache: Tensor, batch: Batch) -> dict[str, int]:
    return {
        "MAX_KV_BLOCKS": batch.kv_blocks.shape[1],
        "KV_BLOCK": cache.shape[1],
        "SIZE": cache.shape[4],
    }
