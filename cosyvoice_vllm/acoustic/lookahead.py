"""The flow's first layer, and the only one that reads tokens after its own."""

import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import NO_TOKEN, Blocks
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.ops import TAIL, Ops
from cosyvoice_vllm.acoustic.pages import PageStore
from cosyvoice_vllm.checkpoint.weights import Weights

_SLOPE = 0.01


class Lookahead:
    """Embeds the tokens, and convolves each with the next three and then the two before."""

    def __init__(self, weights: Weights, table: Tensor, at: Placement, pages: PageStore) -> None:
        """Build the layer. `table` holds each token's embedding."""
        self._table = at.put(F.pad(table, (0, 0, 0, -NO_TOKEN)))  # NO_TOKEN selects the last row
        self._ahead = at.linear(weights / "conv1")
        self._back = at.linear(weights / "conv2")
        self._pages = pages
        self._slot = pages.reserve(1, TAIL, self._ahead.num_outputs)

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Map [blocks, tokens with look-ahead] to [blocks * tokens, width]."""
        size = blocks.block_tokens
        embedded = self._table[tokens]
        ahead = embedded.unfold(1, tokens.shape[1] - size + 1, 1).transpose(2, 3)
        x = ops.linear(ahead.reshape(len(blocks) * size, -1).contiguous(), self._ahead)
        x = ops.causal_taps(F.leaky_relu(x, _SLOPE), self._pages[self._slot], blocks)
        return ops.linear(x, self._back, embedded[:, :size].reshape(len(x), -1))
