"""The five operations of an LM step, in plain PyTorch.

This class defines what each computes. `kernels.TritonOps` is faster on a GPU.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.lm.sampling import sample

# Columns of the input table. A spare input, and a row that draws nothing, have NO_POSITION.
TOKEN, POSITION, ROW = range(3)
NO_POSITION = -1
# Columns of the row table. HISTORY is the sampler's window, and then the tokens as they are drawn.
LAST_INPUT, NEXT_POSITION, NUM_DRAWN, MIN_DRAWN, HISTORY = range(5)


@dataclass(frozen=True)
class Batch:
    """The tables that describe one step. Each request is a row, and all inputs lie end to end."""

    inputs: Tensor  # [inputs, 3], int64
    rows: Tensor  # [rows, HISTORY + window + most draws], int64
    blocks: Tensor  # [rows, most KV blocks], int64: each row's KV blocks
    draws: Tensor  # [rows, most draws], float64

    @cached_property
    def spans(self) -> list[tuple[slice, Tensor]]:
        """For each row, the slice of its inputs and its block table."""
        spans = []
        start = 0
        for row, group in groupby(self.inputs.tolist(), key=lambda entry: entry[ROW]):
            positions = [entry[POSITION] for entry in group]
            if positions[0] != NO_POSITION:
                spans.append((slice(start, start + len(positions)), self.blocks[row]))
            start += len(positions)
        return spans


class Ops:
    """The reference implementation of a decoder layer and the sampler.

    A layer's KV cache is [KV blocks, positions in one, key or value, heads, head size]. Norms have
    no gain, which is folded into the weights after them. Values that are rotated or gated together
    are neighbours.
    """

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
        """Apply RMSNorm, `qkv_proj` and RoPE. Queries go to `out`, keys and values to the cache.

        `rotations` is [inputs, head size / 2, cosine and sine], in float32.
        """
        _, block_size, _, heads, size = cache.shape
        _, positions, rows = batch.inputs.unbind(1)
        y = F.linear(F.rms_norm(x, x.shape[1:], eps=eps), weight, bias).float()
        pairs = torch.view_as_complex(y.view(len(x), -1, size // 2, 2))
        pairs[:, :-heads] *= torch.view_as_complex(rotations)[:, None]
        y = y.to(x.dtype)
        is_used = positions != NO_POSITION
        positions = positions[is_used]
        blocks = batch.blocks[rows[is_used], positions // block_size]
        cache[blocks, positions % block_size] = y[is_used, x.shape[1] :].view(-1, 2, heads, size)
        out.copy_(y[:, : x.shape[1]])

    def attend(self, queries: Tensor, cache: Tensor, batch: Batch) -> Tensor:
        """Compute causal attention: each input reads its row's KV cache, up to its own position."""
        _, block_size, _, _, size = cache.shape
        result = torch.zeros_like(queries)
        for own, blocks in batch.spans:
            positions = batch.inputs[own, POSITION]
            length = int(positions[-1]) + 1
            seen = cache[blocks[: -(-length // block_size)]].flatten(0, 1)[:length]
            keys, values = seen.permute(1, 2, 0, 3)[:, None]
            mask = torch.arange(length) <= positions[:, None] if len(positions) > 1 else None
            query = queries[own].unflatten(1, (-1, size)).transpose(0, 1)[None]
            heads = F.scaled_dot_product_attention(query, keys, values, mask, enable_gqa=True)
            result[own] = heads[0].transpose(0, 1).flatten(1)
        return result

    def gate(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        """Apply RMSNorm, `gate_up_proj` and SwiGLU."""
        y = F.linear(F.rms_norm(x, x.shape[1:], eps=eps), weight)
        return F.silu(y[:, ::2]) * y[:, 1::2]

    def add_product(self, total: Tensor, x: Tensor, weight: Tensor) -> None:
        """Add a projection of `x` to the residual stream `total`, in place."""
        total += F.linear(x, weight)

    def draw(
        self, logits: Tensor, batch: Batch, config: SamplingConfig, rules: Tensor | None = None
    ) -> None:
        """Draw each row's next token, and make it that row's input for the next step."""
        rows = batch.rows
        own = torch.arange(len(logits), device=logits.device)
        num_drawn = rows[:, NUM_DRAWN]
        positions = rows[:, NEXT_POSITION]
        window = HISTORY + num_drawn[:, None] + torch.arange(config.window, device=logits.device)
        may_end = num_drawn >= rows[:, MIN_DRAWN]
        draws = batch.draws[own, num_drawn]
        tokens = sample(logits, rows.gather(1, window), may_end, draws, config, rules)
        rows[own, HISTORY + config.window + num_drawn] = tokens
        batch.inputs[: len(own)] = torch.stack([tokens, positions, own], 1)
        rows[:, LAST_INPUT] = own
        positions += positions != NO_POSITION
        num_drawn += 1
