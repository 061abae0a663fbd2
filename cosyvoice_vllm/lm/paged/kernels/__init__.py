"""The operations as Triton kernels. Their launches depend on shapes alone, so graphs hold them.

Sums are kept in float32, and float32 inputs never go through TF32.
"""

import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.lm.paged.kernels import tiles
from cosyvoice_vllm.lm.paged.kernels.draw import draw_kernel
from cosyvoice_vllm.lm.paged.kernels.layers import (
    add_product_kernel,
    attend_kernel,
    gate_kernel,
    queries_kernel,
)
from cosyvoice_vllm.lm.paged.ops import Batch, Ops

_LEAST_DOT_SIZE = 16


class TritonOps(Ops):
    def __init__(self, device: torch.device) -> None:
        self._launch: dict[str, bool] = {"OVERLAP": False}
        self._shared_bytes = 2**20
        if device.type == "cuda":
            properties: Any = torch.cuda.get_device_properties(device)
            self._shared_bytes = properties.shared_memory_per_block_optin
            if properties.major >= 9:
                self._launch = {"OVERLAP": True, "launch_pdl": True}

    def queries(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        rotations: Tensor,
        cache: Tensor,
        batch: Batch,
        out: Tensor,
    ) -> None:
        others = out, eps, bias, rotations, cache, batch.inputs, batch.blocks
        self._multiply(queries_kernel, tiles.QUERIES, x, weight, *others, **_paging(cache, batch))

    def attend(self, queries: Tensor, cache: Tensor, batch: Batch) -> Tensor:
        out, (heads, size) = torch.empty_like(queries), cache.shape[3:]
        group = queries.shape[1] // (heads * size)
        tile = _tile(tiles.ATTEND, queries)
        attend_kernel[len(queries), heads](
            *(queries, cache, batch.inputs, batch.blocks, out, math.log2(math.e) / math.sqrt(size)),
            **_paging(cache, batch),
            HEADS=heads,
            GROUP=group,
            PADDED_GROUP=max(_LEAST_DOT_SIZE, next_power_of_2(group)),
            KEYS=tile.depth,
            **self._options(tile, 2 * tile.depth * size * queries.itemsize),
        )
        return out

    def gate(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        out = x.new_empty(len(x), len(weight) // 2)
        self._multiply(gate_kernel, tiles.GATE, x, weight, out, eps)
        return out

    def add_product(self, total: Tensor, x: Tensor, weight: Tensor) -> None:
        table = tiles.OUT if x.shape == total.shape else tiles.NARROW
        self._multiply(add_product_kernel, table, x, weight, total)

    def draw(
        self, logits: Tensor, batch: Batch, config: SamplingConfig, rules: Tensor | None = None
    ) -> None:
        """Rules of a request's own need all outputs sorted, which PyTorch does."""
        if rules is not None:
            super().draw(logits, batch, config, rules)
            return
        draw_kernel[len(logits),](
            *(logits, batch.inputs, batch.rows, batch.draws),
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
        table: dict[int, tiles.Tile],
        x: Tensor,
        weight: Tensor,
        *others: Any,
        **constants: int,
    ) -> None:
        tile = _tile(table, x)
        kernel[cdiv(len(x), tile.rows), cdiv(len(weight), tile.columns)](
            *(x, weight, *others, len(x)),
            **constants,
            INPUTS=x.shape[1],
            OUTPUTS=len(weight),
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            **self._options(tile, (tile.rows + tile.columns) * tile.depth * x.itemsize),
        )

    def _options(self, tile: tiles.Tile, stage_bytes: int) -> dict[str, Any]:
        """With as many of the tile's pipeline stages as this GPU's shared memory holds."""
        stages = max(1, min(tile.stages, self._shared_bytes // stage_bytes))
        return {"num_warps": tile.warps, "num_stages": stages, **self._launch}


def _tile(table: dict[int, tiles.Tile], x: Tensor) -> tiles.Tile:
    return tiles.FLOAT32 if x.itemsize == 4 else tiles.choose(table, len(x))


def _paging(cache: Tensor, batch: Batch) -> dict[str, int]:
    return {"MAX_BLOCKS": batch.blocks.shape[1], "BLOCK": cache.shape[1], "SIZE": cache.shape[4]}
