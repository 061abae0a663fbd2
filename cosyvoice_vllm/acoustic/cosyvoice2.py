"""CosyVoice2's flow has a transformer as its encoder, and a U-Net as its estimator.

The encoder makes two frames of mu, the flow's condition, from each speech token. The estimator
gives the velocity of the mel at one solver step, for both guidance branches.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.flow import FlowSetup, Lookahead
from cosyvoice_vllm.acoustic.hift.vocoder import Vocoder
from cosyvoice_vllm.acoustic.model import Networks
from cosyvoice_vllm.acoustic.ops import NORM_EPS, TAIL, Ops, RelativePositions
from cosyvoice_vllm.checkpoint.weights import Weights

_LAYER_EPS = 1e-12


class Encoder:
    """Runs a transformer over the tokens, upsamples by two, and runs another over the frames."""

    def __init__(self, flow: Weights, setup: FlowSetup) -> None:
        at = setup.at
        weights = flow / "encoder"

        # The embedding, its projection and its norm depend on the token alone.
        table = flow.take("input_embedding.weight")
        width = table.shape[1]
        project, norm = (weights / "embed.out").children()
        table = F.linear(table, project.weight(), project.bias())
        table = F.layer_norm(table, (width,), norm.weight(), norm.bias(), NORM_EPS)
        table *= math.sqrt(width)
        self._lookahead = Lookahead(weights / "pre_lookahead_layer", table, setup)
        self._token_layers = [
            _EncoderLayer(layer, setup.config.block_tokens, setup)
            for layer in (weights / "encoders").children()
        ]

        # Repeating each token and convolving with width 5 reads three tokens for either frame.
        a, b, c, d, e = weights.take("up_layer.conv.weight", width, width, 5).unbind(2)
        frames = torch.cat([torch.cat([a + b, c + d, e], 1), torch.cat([a, b + c, d + e], 1)])
        self._up = at.layer(frames, weights.take("up_layer.conv.bias").repeat(2))
        self._up_slot = setup.pages.reserve(1, TAIL, width)
        self._up_project = at.linear(weights / "up_embed.out.0")
        self._up_norm = at.norm(weights / "up_embed.out.1", math.sqrt(width))
        self._frame_layers = [
            _EncoderLayer(layer, setup.config.block_frames, setup)
            for layer in (weights / "up_encoders").children()
        ]
        self._out_norm = at.norm(weights / "after_norm")
        self._project = at.linear(flow / "encoder_proj")

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Encode the blocks' tokens as the frames that condition the flow."""
        return ops.linear(self.hidden(ops, tokens, blocks), self._project)

    def hidden(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Map [blocks, tokens with look-ahead] to hidden states, [blocks * frames, width]."""
        x = self._lookahead(ops, tokens, blocks)
        width = x.shape[1]
        for layer in self._token_layers:
            x = layer(ops, x, blocks)

        x = ops.linear(ops.causal_taps(x, self._up_slot.pages, blocks), self._up)
        x = ops.linear(x.view(-1, width), self._up_project)
        x = F.layer_norm(x, (width,), self._up_norm.gain, self._up_norm.bias, NORM_EPS)
        for layer in self._frame_layers:
            x = layer(ops, x, blocks)
        return F.layer_norm(x, (width,), self._out_norm.gain, self._out_norm.bias, NORM_EPS)


class _EncoderLayer:
    """Applies one pre-norm transformer layer, whose attention has relative positions."""

    def __init__(self, weights: Weights, length: int, setup: FlowSetup) -> None:
        at = setup.at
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
        distances = _sinusoids(setup.max_blocks * length, heads * size)
        table = F.linear(distances, attention.take("linear_pos.weight"))
        self._relative = RelativePositions(
            at.put(table.view(-1, heads, size).transpose(0, 1)),
            at.put(position_bias - content_bias),
        )
        self._out = at.linear(attention / "linear_out")
        widen = forward / "w_1"
        self._widen = at.after_norm(weights / "norm_ff", widen.weight(), widen.bias())
        self._narrow = at.linear(forward / "w_2")
        self._slot = setup.pages.reserve(1, heads, 2, length, size)

    def __call__(self, ops: Ops, x: Tensor, blocks: Blocks) -> Tensor:
        qkv = ops.norm_linear(x, self._qkv, eps=_LAYER_EPS)
        attended = ops.attention(qkv, self._slot.pages, blocks, self._relative)
        x = ops.linear(attended, self._out, x)
        return ops.linear(ops.norm_linear(x, self._widen, "silu", _LAYER_EPS), self._narrow, x)


def _sinusoids(farthest: int, width: int) -> Tensor:
    """Interleaved sines and cosines for the distances from -farthest to farthest."""
    frequencies = 10000 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(-farthest, farthest + 1)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1).float()


class Estimator:
    """Predicts the mel's velocity with Matcha-TTS's U-Net, made causal."""

    def __init__(self, weights: Weights, setup: FlowSetup) -> None:
        embedded = _embed_times(weights / "time_mlp", setup.times)  # [steps, width]
        down = weights / "down_blocks.0"
        up = weights / "up_blocks.0"
        self._down = _Stage(down, embedded, setup)
        self._down_conv = _CausalConv(down / 2, setup)
        middle = (weights / "mid_blocks").children()
        self._middle = [_Stage(stage, embedded, setup) for stage in middle]
        self._up = _Stage(up, embedded, setup)
        self._up_conv = _CausalConv(up / 2, setup)
        self._final = _Unit(weights / "final_block", setup)
        self._project = setup.at.linear(weights / "final_proj")

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        """Estimate the mel's velocity at one step of the solver."""
        skip = self._down(ops, x, step, blocks)
        x = self._down_conv(ops, skip, step, blocks)
        for stage in self._middle:
            x = stage(ops, x, step, blocks)
        x = self._up(ops, torch.cat([x, skip], 1), step, blocks)
        x = self._up_conv(ops, x, step, blocks)
        return ops.linear(self._final(ops, x, step, blocks), self._project)


def _embed_times(weights: Weights, times: Tensor) -> Tensor:
    first = weights / "linear_1"
    second = weights / "linear_2"
    half = first.weight().shape[1] // 2
    frequencies = 10000 ** (-torch.arange(half, dtype=torch.float64) / (half - 1))
    angles = 1000 * times.double()[:, None] * frequencies
    x = torch.cat([angles.sin(), angles.cos()], 1).float()
    x = F.silu(F.linear(x, first.weight(), first.bias()))
    return F.mish(F.linear(x, second.weight(), second.bias()))


class _CausalConv:
    """Applies a causal convolution, whose last inputs are cached for each solver step."""

    def __init__(self, weights: Weights, setup: FlowSetup) -> None:
        self._layer = setup.at.linear(weights)
        self._slots = setup.step_slots(TAIL, self._layer.weight.shape[1] // (TAIL + 1))

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        return ops.linear(ops.causal_taps(x, self._slots[step].pages, blocks), self._layer)


class _Unit:
    """Applies a causal convolution, LayerNorm and Mish, which is half of a ResNet unit."""

    def __init__(self, weights: Weights, setup: FlowSetup) -> None:
        self._conv = _CausalConv(weights / "block.0", setup)
        self._norm = setup.at.norm(weights / "block.2")

    def __call__(
        self, ops: Ops, x: Tensor, step: int, blocks: Blocks, shift: Tensor | None = None
    ) -> Tensor:
        return ops.norm_mish(self._conv(ops, x, step, blocks), self._norm, shift)


class _EstimatorLayer:
    """Applies one pre-norm transformer layer, with a KV cache for each solver step."""

    def __init__(self, weights: Weights, setup: FlowSetup) -> None:
        at = setup.at
        heads = setup.config.estimator_heads
        qkv = torch.cat([weights.take(f"attn1.to_{name}.weight") for name in "qkv"])
        self._qkv = at.after_norm(weights / "norm1", qkv, torch.zeros(len(qkv)))
        self._out = at.linear(weights / "attn1.to_out.0")
        widen = weights / "ff.net.0.proj"
        self._widen = at.after_norm(weights / "norm3", widen.weight(), widen.bias())
        self._narrow = at.linear(weights / "ff.net.2")
        self._slots = setup.step_slots(heads, 2, setup.config.block_frames, len(qkv) // 3 // heads)

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        qkv = ops.norm_linear(x, self._qkv)
        x = ops.linear(ops.attention(qkv, self._slots[step].pages, blocks), self._out, x)
        return ops.linear(ops.norm_linear(x, self._widen, "gelu"), self._narrow, x)


class _Stage:
    """Runs one stage of the U-Net: a time-conditioned ResNet unit, then transformer layers."""

    def __init__(self, weights: Weights, embedded: Tensor, setup: FlowSetup) -> None:
        residual = weights / 0
        time = weights / "0.mlp.1"
        self._shifts = setup.at.put(F.linear(embedded, time.weight(), time.bias()))
        self._first = _Unit(residual / "block1", setup)
        self._second = _Unit(residual / "block2", setup)
        self._shortcut = setup.at.linear(residual / "res_conv")
        self._layers = [_EstimatorLayer(layer, setup) for layer in (weights / 1).children()]

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        h = self._first(ops, x, step, blocks, self._shifts[step])
        h = ops.linear(x, self._shortcut, self._second(ops, h, step, blocks))
        for layer in self._layers:
            h = layer(ops, h, step, blocks)
        return h


NETWORKS = Networks(Encoder, Estimator, Vocoder)
