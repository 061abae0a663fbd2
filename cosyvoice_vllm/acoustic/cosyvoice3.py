"""CosyVoice3's networks are a token embedding, a diffusion transformer (DiT) and a causal HiFT.

The trained DiT's activations are reported to reach 1,400, whose square overflows float16. So the
running sum and its norms stay in float32, and only the products' inputs are in half precision.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.flow import NUM_BRANCHES, FlowSetup, Lookahead
from cosyvoice_vllm.acoustic.hift.source import Source
from cosyvoice_vllm.acoustic.hift.vocoder import Vocoder
from cosyvoice_vllm.acoustic.layers import Linear, Norm, Placement
from cosyvoice_vllm.acoustic.model import Networks
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.timeline import Timeline
from cosyvoice_vllm.checkpoint.weights import Weights

# Upstream draws the vocoder's noise while it loads, after so many values for the layers before.
_DRAWN_BEFORE_NOISE = 5_052_970


class Encoder:
    """Turns each speech token into two equal frames of mu."""

    def __init__(self, flow: Weights, setup: FlowSetup) -> None:
        table = flow.take("input_embedding.weight")
        self._lookahead = Lookahead(flow / "pre_lookahead_layer", table, setup)
        self._repeats = setup.config.frames_per_token

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Encode the blocks' tokens as the frames that condition the flow."""
        x = self._lookahead(ops, tokens, blocks)
        return x.repeat(1, self._repeats).view(-1, x.shape[1])


class Estimator:
    """Predicts the mel's velocity at one solver step, with the DiT."""

    def __init__(self, weights: Weights, setup: FlowSetup) -> None:
        at = setup.at
        embedded = _embed_times(weights / "time_embed.time_mlp", setup.times)  # [steps, width]
        inputs = weights / "input_embed"
        state, prompt, mu, speaker = (inputs / "proj").weight().chunk(4, 1)
        self._in = at.layer(torch.cat([state, mu, speaker, prompt], 1), (inputs / "proj").bias())
        self._convs = [
            _PositionConv(inputs / f"conv_pos_embed.{name}.0", setup) for name in ("conv1", "conv2")
        ]
        self._layers = [
            _Layer(layer, embedded, setup) for layer in (weights / "transformer_blocks").children()
        ]
        scales, shifts = _modulations(weights / "norm_out.linear", embedded, 2, at)
        self._out_norms = _norms(scales, shifts)
        self._out = at.linear(weights / "proj_out")
        pairs = self._in.num_outputs // setup.config.estimator_heads // 2
        self._frequencies = at.exact.put(weights.take("rotary_embed.inv_freq", pairs))
        self._frames = torch.arange(setup.config.block_frames, device=at.device)

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        """Estimate the mel's velocity at one step of the solver."""
        projected = positions = ops.linear(x, self._in)
        for conv in self._convs:
            positions = conv(ops, positions, step, blocks)
        h = projected.float() + positions
        rotations = self._rotations(blocks)
        for layer in self._layers:
            layer.add_to(ops, h, step, blocks, rotations)
        return ops.linear(ops.modulate(h, self._out_norms[step], x.dtype), self._out)

    def _rotations(self, blocks: Blocks) -> Tensor:
        """Compute RoPE's [rows, pairs, cosine and sine] from each frame's place in its segment."""
        frames = blocks.index[:, None] * len(self._frames) + self._frames
        angles = frames.view(-1, 1).repeat(NUM_BRANCHES, 1) * self._frequencies
        return torch.stack([angles.cos(), angles.sin()], 2)


def _embed_times(weights: Weights, times: Tensor) -> Tensor:
    """Embed the steps' times, with angles rounded as upstream's are, since that moves the mel."""
    first = weights / 0
    second = weights / 2
    half = first.weight().shape[1] // 2
    frequencies = torch.exp(torch.arange(half).float() * -(math.log(10000) / (half - 1)))
    angles = 1000 * times[:, None] * frequencies
    x = F.linear(torch.cat([angles.sin(), angles.cos()], 1), first.weight(), first.bias())
    return F.silu(F.linear(F.silu(x), second.weight(), second.bias()))


def _modulations(weights: Weights, embedded: Tensor, count: int, at: Placement) -> list[Tensor]:
    """Precompute adaptive LayerNorm's `count` tables of [steps, width], in place of its layer."""
    tables = F.linear(embedded, weights.weight(), weights.bias()).chunk(count, 1)
    return [at.exact.put(table) for table in tables]


def _norms(scales: Tensor, shifts: Tensor) -> list[Norm]:
    return [Norm(gain, shift) for gain, shift in zip(1 + scales, shifts, strict=True)]


class _PositionConv:
    """Applies one grouped causal convolution of the DiT's convolutional position embedding."""

    def __init__(self, weights: Weights, setup: FlowSetup) -> None:
        self._layer = setup.at.conv(weights, taps_ahead=0)
        if self._layer.behind > setup.config.block_frames:
            raise weights.misfit("a convolution reaches across more than one block")
        self._slots = setup.step_slots(self._layer.behind, self._layer.num_outputs)

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        return ops.grouped_mish(x, self._layer, self._slots[step].pages, blocks)


class _Layer:
    """Applies one DiT layer: attention and an MLP, each with adaptive LayerNorm and a gate."""

    def __init__(self, weights: Weights, embedded: Tensor, setup: FlowSetup) -> None:
        at = setup.at
        tables = _modulations(weights / "attn_norm.linear", embedded, 6, at)
        self._attention_norms = _norms(scales=tables[1], shifts=tables[0])
        self._attention_gates = tables[2]
        self._forward_norms = _norms(scales=tables[4], shifts=tables[3])
        self._forward_gates = tables[5]
        parts = [weights / f"attn.to_{name}" for name in "qkv"]
        self._qkv = at.layer(
            torch.cat([part.weight() for part in parts]), torch.cat([part.bias() for part in parts])
        )
        self._out = at.linear(weights / "attn.to_out.0")
        self._widen = at.linear(weights / "ff.ff.0.0")
        self._narrow = at.linear(weights / "ff.ff.2")
        heads = setup.config.estimator_heads
        size = self._out.num_inputs // heads
        self._slots = setup.step_slots(heads, 2, setup.config.block_frames, size)
        self._dtype = at.dtype

    def add_to(self, ops: Ops, h: Tensor, step: int, blocks: Blocks, rotations: Tensor) -> None:
        """Add this layer's output to the float32 residual stream `h`."""
        x = ops.modulate(h, self._attention_norms[step], self._dtype)
        qkv = ops.rotated_linear(x, self._qkv, rotations)
        x = ops.attention(qkv, self._slots[step].pages, blocks)
        ops.add_gated(h, x, self._out, self._attention_gates[step])
        x = ops.modulate(h, self._forward_norms[step], self._dtype)
        ops.add_gated(h, ops.gelu_linear(x, self._widen), self._narrow, self._forward_gates[step])


class _CausalSource(Source):
    """Makes the excitation with a causal pitch predictor, and sines that are held for a frame."""

    spread = 0.0

    @staticmethod
    def draw_noise(num_samples: int, num_harmonics: int) -> Tensor:
        """Draw the same uniform noise that upstream draws while it loads."""
        generator = torch.Generator().manual_seed(0)
        torch.rand(_DRAWN_BEFORE_NOISE, generator=generator)
        return torch.rand(num_samples, num_harmonics, generator=generator)

    def _pitch_convs(self, layers: list[Weights], at: Placement) -> list[Linear]:
        at = Placement(at.device, torch.float64)  # so the pitch does not depend on the chunks
        first, *others = layers
        return [_looking_ahead(first, at), *(at.conv(conv, taps_ahead=0) for conv in others)]

    def _cycles(self, middle: Tensor, per_sample: Tensor, timeline: Timeline) -> Tensor:
        return middle


class CausalVocoder(Vocoder):
    """Runs HiFT causally: only the two convolutions that read the mel look ahead."""

    source_type = _CausalSource
    taps_ahead = 0

    def upsampling(self, weights: Weights, stride: int) -> Linear:
        """Build nearest-neighbour upsampling and a causal convolution, as one layer."""
        return self.at.repeating(weights.weight(), weights.bias(), stride)

    def down_padding(self, stride: int) -> int:
        """Count the zeros that make a strided convolution of the source's spectrum causal."""
        return stride - 1

    def _conv_pre(self, weights: Weights) -> Linear:
        return _looking_ahead(weights, self.at)

    def _frames_ahead(self, is_eager: bool) -> int:
        # The Fourier transforms read a few samples ahead, which takes one more frame.
        return max(self._pre.ahead, self.source.pitch_ahead) + 1


def _looking_ahead(weights: Weights, at: Placement) -> Linear:
    return at.conv(weights, taps_ahead=weights.weight().shape[2] - 1)


NETWORKS = Networks(Encoder, Estimator, CausalVocoder)
