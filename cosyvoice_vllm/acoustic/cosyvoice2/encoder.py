"""The flow's encoder: speech tokens to two frames of mu each."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.lookahead import Lookahead
from cosyvoice_vllm.acoustic.ops import NORM_EPS, TAIL, Ops, RelativePositions
from cosyvoice_vllm.acoustic.pages import PageStore
from cosyvoice_vllm.checkpoint.config import FlowConfig
from cosyvoice_vllm.checkpoint.weights import Weights

_LAYER_EPS = 1e-12


class Encoder:
    """A transformer over the tokens, an upsampling by two, and a transformer over the frames."""

    def __init__(
        self, flow: Weights, config: FlowConfig, max_blocks: int, at: Placement, pages: PageStore
    ) -> None:
        weights = flow / "encoder"
        self._pages = pages

        # The embedding, its projection and its norm depend on the token alone.
        table = flow.take("input_embedding.weight")
        width = table.shape[1]
        project, norm = (weights / "embed.out").children()
        table = F.linear(table, project.weight(), project.bias())
        table = F.layer_norm(table, (width,), norm.weight(), norm.bias(), NORM_EPS)
        table *= math.sqrt(width)
        self._lookahead = Lookahead(weights / "pre_lookahead_layer", table, at, pages)
        self._token_layers = [
            _Layer(layer, config.block_tokens, max_blocks, at, pages)
            for layer in (weights / "encoders").children()
        ]

        # Repeating each token and convolving with width 5 reads three tokens for either frame.
        a, b, c, d, e = weights.take("up_layer.conv.weight", width, width, 5).unbind(2)
        frames = torch.cat([torch.cat([a + b, c + d, e], 1), torch.cat([a, b + c, d + e], 1)])
        self._up = at.layer(frames, weights.take("up_layer.conv.bias").repeat(2))
        self._up_slot = pages.reserve(1, TAIL, width)
        self._up_project = at.linear(weights / "up_embed.out.0")
        self._up_norm = at.norm(weights / "up_embed.out.1", math.sqrt(width))
        self._frame_layers = [
            _Layer(layer, config.block_frames, max_blocks, at, pages)
            for layer in (weights / "up_encoders").children()
        ]
        self._out_norm = at.norm(weights / "after_norm")
        self._project = at.linear(flow / "encoder_proj")

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        return ops.linear(self.hidden(ops, tokens, blocks), self._project)

    def hidden(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Map [blocks, tokens with look-ahead] to hidden states, [blocks * frames, width]."""
        x = self._lookahead(ops, tokens, blocks)
        width = x.shape[1]
        for layer in self._token_layers:
            x = layer(ops, x, blocks)

        x = ops.linear(ops.causal_taps(x, self._pages[self._up_slot], blocks), self._up)
        x = ops.linear(x.view(-1, width), self._up_project)
        x = F.layer_norm(x, (width,), self._up_norm.gain, self._up_norm.bias, NORM_EPS)
        for layer in self._frame_layers:
            x = layer(ops, x, blocks)
        return F.layer_norm(x, (width,), self._out_norm.gain, self._out_norm.bias, NORM_EPS)


class _Layer:
    """A pre-norm transformer layer with relative positions."""

    def __init__(
        self, weights: Weights, length: int, max_blocks: int, at: Placement, pages: PageStore
    ) -> None:
        attention = weights / "self_attn"
        forward = weights / "feed_forward"
        content_bias = attention.take("pos_bias_u")
        position_bias = attention.take("pos_bias_v")
        heads, size = content_bias.shape
        q, k, v = (attention / f"linear_{name}" for name in "qkv")
        self._qkv = at.after_norm(
            weights / "norm_mha",
            torch.cat([q.weight(), k.weight(), v.weight()]),
            torch.cat([q.bias() + content_bias.flatten(), k.bias(), v.bias()]),
        )
        distances = _sinusoids(max_blocks * length, heads * size)
        table = F.linear(distances, attention.take("linear_pos.weight"))
        self._relative = RelativePositions(
            at.put(table.view(-1, heads, size).transpose(0, 1)),
            at.put(position_bias - content_bias),
        )
        self._out = at.linear(attention / "linear_out")
        widen = forward / "w_1"
        self._widen = at.after_norm(weights / "norm_ff", widen.weight(), widen.bias())
        self._narrow = at.linear(forward / "w_2")
        self._pages = pages
        self._slot = pages.reserve(1, heads, 2, length, size)

    def __call__(self, ops: Ops, x: Tensor, blocks: Blocks) -> Tensor:
        qkv = ops.norm_linear(x, self._qkv, eps=_LAYER_EPS)
        attended = ops.attention(qkv, self._pages[self._slot], blocks, self._relative)
        x = ops.linear(attended, self._out, x)
        return ops.linear(ops.norm_linear(x, self._widen, "silu", _LAYER_EPS), self._narrow, x)


def _sinusoids(farthest: int, width: int) -> Tensor:
    """Interleaved sines and cosines for the distances from -farthest to farthest."""
    frequencies = 10000 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(-farthest, farthest + 1)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1).float()
