"""Defines the few operations that the flow and the vocoder are made of, in plain PyTorch.

`kernels.TritonOps` and `onednn.OneDnnOps` compute the same, faster.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.layers import Linear, Norm

Activation = Literal["gelu", "silu"] | None

NORM_EPS = 1e-5
MODULATION_EPS = 1e-6
SNAKE_EPS = 1e-9
TAIL = 2  # inputs that a causal convolution needs from the block before


@dataclass(frozen=True)
class RelativePositions:
    """Holds relative position embeddings for attention, as in Transformer-XL.

    Each score gains (query + shift) . table[centre + query position - key position].
    """

    table: Tensor  # [heads, 2 * centre + 1, head size]
    shift: Tensor  # [heads, head size]


class Ops:
    """Implements each operation plainly, on any device, as the reference for the faster ones.

    The flow's activations are [guidance branches * blocks * positions in a block, channels].
    """

    def pack(self, weight: Tensor) -> Tensor:
        """Lay a linear layer's weight out as these operations read it best."""
        return weight

    def linear(self, x: Tensor, layer: Linear, residual: Tensor | None = None) -> Tensor:
        """Apply the layer, and add the residual."""
        y = self._product(x, layer)
        return y if residual is None else y.add_(residual)

    def norm_linear(
        self, x: Tensor, layer: Linear, activation: Activation = None, eps: float = NORM_EPS
    ) -> Tensor:
        """Apply LayerNorm without gain or bias, then the layer, then the activation."""
        x = F.layer_norm(x, x.shape[1:], eps=eps)
        y = self._product(x, layer, gelu="none" if activation == "gelu" else None)
        return F.silu(y) if activation == "silu" else y

    def norm_mish(self, x: Tensor, norm: Norm, shift: Tensor | None = None) -> Tensor:
        """Apply LayerNorm and Mish, and add `shift` to each row."""
        y = F.mish(F.layer_norm(x, x.shape[1:], norm.gain, norm.bias, NORM_EPS))
        return y if shift is None else y.add_(shift)

    def modulate(self, x: Tensor, norm: Norm, dtype: torch.dtype) -> Tensor:
        """Apply adaptive LayerNorm in float32, and round only the result to `dtype`."""
        return F.layer_norm(x, x.shape[1:], norm.gain, norm.bias, MODULATION_EPS).to(dtype)

    def gelu_linear(self, x: Tensor, layer: Linear) -> Tensor:
        """Apply the layer, and GELU in its tanh form."""
        return self._product(x, layer, gelu="tanh")

    def rotated_linear(self, x: Tensor, layer: Linear, rotations: Tensor) -> Tensor:
        """Project to queries, keys and values, with RoPE on the first channels of the first two.

        `rotations` is [rows, pairs, cosine and sine], in float32.
        """
        y = self._product(x, layer)
        turned = y.view(len(y), 3, -1)[:, :2, : 2 * rotations.shape[1]]
        pairs = torch.view_as_complex(turned.float().unflatten(2, (-1, 2)))
        turned[:] = torch.view_as_real(pairs * torch.view_as_complex(rotations)[:, None]).flatten(2)
        return y

    def add_gated(self, total: Tensor, x: Tensor, layer: Linear, gate: Tensor) -> None:
        """Add the layer's output, times a gate for each channel. `total` and `gate` are float32."""
        total.addcmul_(self._product(x, layer), gate)

    def causal_taps(self, x: Tensor, tails: Tensor, blocks: Blocks) -> Tensor:
        """Unfold the input of a causal convolution, so that a linear layer can compute it.

        `tails` caches each block's last inputs, as [pages, branches, TAIL, channels].
        """
        runs = _after_tails(x, tails, blocks)
        parts = [run.unfold(1, TAIL + 1, 1).transpose(2, 3) for run in runs]
        return torch.cat(parts, 1).reshape(-1, (TAIL + 1) * x.shape[1])

    def grouped_mish(self, x: Tensor, layer: Linear, tails: Tensor, blocks: Blocks) -> Tensor:
        """Apply a grouped causal convolution, of `layer.num_inputs` channels a group, and Mish.

        `tails` is [pages, branches, taps - 1, channels].
        """
        groups = x.shape[1] // layer.num_inputs
        parts = [
            F.conv2d(run.mT[:, :, None], _kernel(layer), layer.bias, groups=groups)[:, :, 0].mT
            for run in _after_tails(x, tails, blocks)
        ]
        return F.mish(torch.cat(parts, 1).reshape(x.shape))

    def attention(
        self, qkv: Tensor, pages: Tensor, blocks: Blocks, relative: RelativePositions | None = None
    ) -> Tensor:
        """Attend from each block to its visible keys, and write new keys and values to the cache.

        `pages` is [pages, branches, heads, key or value, positions in a block, head size].
        """
        _, branches, heads, _, length, size = pages.shape
        qkv = qkv.view(branches, len(blocks) * length, 3, heads, size).permute(0, 3, 2, 1, 4)
        per_token = length // blocks.block_tokens
        parts = []
        for span in blocks.spans:
            own = qkv[:, :, :, span.rows.start * length : span.rows.stop * length]
            for row, page in enumerate(span.new_pages):
                pages[page] = own[:, :, 1:, row * length : (row + 1) * length]
            seen = torch.cat([*(pages[page] for page in span.past_pages), own[:, :, 1:]], 3)
            start = len(span.past_pages) * length
            # Without streaming all blocks see the same keys, and are faster as one.
            is_whole = relative is None and len(set(span.num_visible)) == 1
            counts = span.num_visible[:1] if is_whole else span.num_visible
            for row, query in enumerate(own[:, :, 0].chunk(len(counts), 2)):
                key, value = seen[:, :, :, : start + counts[row] * per_token].unbind(2)
                bias = None
                if relative is not None:
                    bias = _position_scores(query, start + row * length, key.shape[2], relative)
                parts.append(
                    F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2)
                )
        return torch.cat(parts, 1).reshape(-1, heads * size)

    def conv(
        self,
        x: Tensor,
        layer: Linear,
        mask: Tensor,
        residual: Tensor | None = None,
        alpha: Tensor | None = None,
    ) -> Tensor:
        """Convolve, add `residual`, apply Snake with `alpha`, and zero the rows outside `mask`."""
        image = x[None, None].permute(0, 3, 1, 2)  # channels last, so nothing is copied
        y = F.conv2d(image, _kernel(layer), layer.bias, 1, (0, layer.reach), (1, layer.dilation))
        y = y[0, :, 0].T[layer.reach - layer.behind :][: len(x)].contiguous()
        if residual is not None:
            y += residual
        return self._masked(y if alpha is None else self.snake(y, alpha), mask)

    def snake(self, x: Tensor, alpha: Tensor) -> Tensor:
        """Apply the Snake activation. `alpha` is float32, with one value for each channel."""
        wave = (x * alpha).sin_().square_()
        return torch.addcmul(x, wave, 1 / (alpha + SNAKE_EPS)).to(x.dtype)

    def _product(self, x: Tensor, layer: Linear, gelu: str | None = None) -> Tensor:
        """Apply the layer, and then any GELU, in the approximation that `gelu` names."""
        y = F.linear(x, layer.weight, layer.bias)
        return F.gelu(y, approximate=gelu) if gelu else y

    def _masked(self, y: Tensor, mask: Tensor) -> Tensor:
        return y.index_fill_(0, mask.logical_not().nonzero()[:, 0], 0)


def _kernel(layer: Linear) -> Tensor:
    """View the weight as `conv2d` takes it."""
    return layer.weight.view(layer.num_outputs, 1, layer.taps, -1).permute(0, 3, 1, 2)


def _after_tails(x: Tensor, tails: Tensor, blocks: Blocks) -> Iterator[Tensor]:
    """Yield each run's [branches, positions, channels], after the tail of the block before it.

    The tails of the run's own blocks go to their pages.
    """
    _, branches, length, channels = tails.shape
    x = x.view(branches, len(blocks), -1, channels)
    for span in blocks.spans:
        own = x[:, span.rows.start : span.rows.stop]
        for row, page in enumerate(span.new_pages):
            tails[page] = own[:, row, -length:]
        before = tails[span.past_pages[-1]] if span.past_pages else x.new_zeros(tails.shape[1:])
        yield torch.cat([before, own.flatten(1, 2)], 1)


def _position_scores(query: Tensor, start: int, num_keys: int, by: RelativePositions) -> Tensor:
    length = query.shape[2]
    centre = by.table.shape[1] // 2
    table = by.table[:, centre + start - num_keys + 1 : centre + start + length]
    scores = (query + by.shift[:, None]) @ table.transpose(1, 2) * query.shape[3] ** -0.5
    queries, keys = (torch.arange(n, device=query.device) for n in (length, num_keys))
    index = queries[:, None] - keys + num_keys - 1
    return scores.gather(3, index.expand(*scores.shape[:2], -1, -1))
