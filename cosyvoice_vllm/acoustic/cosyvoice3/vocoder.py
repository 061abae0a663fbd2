"""The vocoder's parts: causal convolutions, and sines that hold still within a frame."""

import torch
from torch import Tensor

from cosyvoice_vllm.acoustic.hift.source import Source
from cosyvoice_vllm.acoustic.hift.vocoder import Context, Design, Vocoder
from cosyvoice_vllm.acoustic.layers import Linear, Placement
from cosyvoice_vllm.acoustic.timeline import Timeline
from cosyvoice_vllm.checkpoint.config import VocoderConfig
from cosyvoice_vllm.checkpoint.weights import Weights

# Upstream draws its noise while it loads, after so many values for the layers built before.
_DRAWN_BEFORE_NOISE = 5_052_970


class Causal(Design):
    """CosyVoice3's vocoder, in which only the two convolutions that read the mel look ahead."""

    taps_ahead = 0

    def source(self, weights: Weights, config: VocoderConfig) -> Source:
        at = Placement(self.at.device, torch.float64)  # so the pitch does not depend on the chunks
        first, *others = (weights / "f0_predictor.condnet").children()
        convs = [_looking_ahead(first, at), *(at.conv(conv, taps_ahead=0) for conv in others)]
        return _SteppedSource(weights, config, self.at, convs)

    def first(self, weights: Weights) -> Linear:
        return _looking_ahead(weights, self.at)

    def up(self, weights: Weights, stride: int) -> Linear:
        return self.at.repeating(weights.weight(), weights.bias(), stride)

    def down_padding(self, stride: int) -> int:
        return stride - 1

    def context(self, vocoder: Vocoder) -> Context:
        # The Fourier transforms read a few samples ahead, which takes one more frame.
        ahead = max(vocoder.pre.ahead, vocoder.source.pitch_ahead) + 1
        return Context(vocoder.frames_behind(source_spread=0), ahead, eager_ahead=ahead)


def _looking_ahead(weights: Weights, at: Placement) -> Linear:
    return at.conv(weights, taps_ahead=weights.weight().shape[2] - 1)


class _SteppedSource(Source):
    @staticmethod
    def draw_noise(num_samples: int, num_harmonics: int) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        torch.rand(_DRAWN_BEFORE_NOISE, generator=generator)
        return torch.rand(num_samples, num_harmonics, generator=generator)

    def _cycles(self, middle: Tensor, per_sample: Tensor, timeline: Timeline) -> Tensor:
        return middle
