"""Defines the five operations of an LM step, in plain PyTorch.

`kernels.TritonOps` computes the same, faster, on a GPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.lm.packing import Product, pack
from cosyvoice_vllm.lm.qwen import causal_attention
from cosyvoice_vllm.lm.sampling import sample

# Columns of the input table. A spare input, and a row that draws nothing, have NO_POSITION.
TOKEN, POSITION, ROW = range(3)
NO_POSITION = -1
# Columns of the row table. HISTORY is the sampler's window, and then the tokens as they are drawn.
LAST_INPUT, NEXT_POSITION, NUM_DRAWN, MIN_DRAWN, HISTORY = range(5)


@dataclass(frozen=True)
class Batch:
    """Describes one step in tables. Each request is a row, and all inputs lie end to end."""

    inputs: Tensor  # [inputs, 3], int64
    rows: Tensor  # [rows, HISTORY + window + most draws], int64
    kv_blocks: Tensor  # [rows, most KV blocks], int64: each request's KV blocks, in order
    draws: Tensor  # [rows, most draws], float64

    @cached_property
    def slots(self) -> Callable[[int], "_Slots"]:
        """A function from the KV blocks' size to the step's cache slots, cached for all layers."""
        return cache(partial(_Slots, self.inputs, self.kv_blocks))


class _Slots:
    """Lists the slots of the KV cache that a step writes, and those that each of its rows reads."""

    def __init__(self, inputs: Tensor, kv_blocks: Tensor, size: int) -> None:
        def locate(rows: Tensor | int, positions: Tensor) -> Tensor:
            return kv_blocks[rows, positions // size] * size + positions % size

        self.used = (inputs[:, POSITION] != NO_POSITION).nonzero()[:, 0]  # inputs that are no spare
        self.written = locate(inputs[self.used, ROW], inputs[self.used, POSITION])
        self.read: list[tuple[slice, Tensor]] = []  # each row's inputs, and all that they see
        start = 0
        for row, group in groupby(inputs.tolist(), key=lambda entry: entry[ROW]):
            positions = [entry[POSITION] for entry in group]
            if positions[0] != NO_POSITION:
                own = slice(start, start + len(positions))
                self.read.append((own, locate(row, torch.arange(positions[-1] + 1))))
            start += len(positions)


@dataclass
class Projection:
    """Applies a linear layer, after an RMSNorm if it has an `eps`. The weight includes the gain."""

    weight: Tensor | Product  # a matrix [outputs, inputs], or on a CPU its packed form
    bias: Tensor | None = None
    eps: float | None = None
    packed_dtype: torch.dtype | None = None

    def load(self, weight: Tensor, gain: Tensor | None = None, bias: Tensor | None = None) -> None:
        """Set the weights. Unless packed, they are copied in place, so CUDA graphs stay valid."""
        if self.bias is not None and bias is not None:
            self.bias.copy_(bias)
        if self.packed_dtype is None:
            assert isinstance(self.weight, Tensor)
            self.weight.copy_(weight if gain is None else weight * gain)
        else:  # the matrix that it replaces was never written, and so has taken no memory
            self.weight = pack(weight, self.packed_dtype, gain)

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the layer to rows of activations, after its norm if it has one."""
        if self.eps is not None:
            x = F.rms_norm(x, x.shape[1:], eps=self.eps)
        if isinstance(self.weight, Tensor):
            return F.linear(x, self.weight, self.bias)
        return self.weight(x) if self.bias is None else self.weight(x).add_(self.bias)


class Ops:
    """Implements a decoder layer and the sampler plainly, for a CPU and as the kernels' reference.

    A layer's KV cache is [KV blocks, positions in one, key or value, heads, head size]. Values
    that are rotated or gated together are neighbours.
    """

    def queries(
        self, x: Tensor, qkv: Projection, rope: Tensor, cache: Tensor, batch: Batch, out: Tensor
    ) -> None:
        """Apply RMSNorm, `qkv_proj` and RoPE. Queries go to `out`, keys and values to the cache.

        `rope` is [inputs, head size / 2, cosine and sine], in float32.
        """
        _, kv_block_size, _, heads, size = cache.shape
        count, width = x.shape
        y = qkv(x).float()
        pairs = torch.view_as_complex(y.view(count, -1, size // 2, 2))
        pairs[:, :-heads].mul_(torch.view_as_complex(rope).unsqueeze(1))
        query, fresh = y.to(x.dtype).tensor_split((width,), 1)
        slots = batch.slots(kv_block_size)
        flat = cache.view(-1, 2 * heads * size)
        flat.index_copy_(0, slots.written, fresh.index_select(0, slots.used))
        out.copy_(query)

    def attend(self, queries: Tensor, cache: Tensor, batch: Batch) -> Tensor:
        """Compute causal attention: each input reads its row's KV cache, up to its own position."""
        result = torch.zeros_like(queries)
        flat = cache.flatten(0, 1)
        for own, slots in batch.slots(cache.shape[1]).read:
            result[own] = causal_attention(queries[own], flat.index_select(0, slots))
        return result

    def gate(self, x: Tensor, gate_up: Projection) -> Tensor:
        """Apply RMSNorm, `gate_up_proj` and SwiGLU."""
        y = gate_up(x)
        return F.silu(y)[:, ::2] * y[:, 1::2]  # SiLU is vectorised only on contiguous values

    def add_product(self, total: Tensor, x: Tensor, layer: Projection) -> None:
        """Add a projection of `x` to the residual stream `total`, in place."""
        total += layer(x)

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
