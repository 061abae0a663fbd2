"""The vocoder's parts: centred convolutions, and sines that glide from frame to frame."""

import torch
from torch import Tensor

from cosyvoice_vllm.acoustic.hift.source import Source
from cosyvoice_vllm.acoustic.hift.vocoder import Context, Design, Vocoder
from cosyvoice_vllm.acoustic.layers import Linear, Placement
from cosyvoice_vllm.acoustic.timeline import Timeline
from cosyvoice_vllm.checkpoint.config import VocoderConfig
from cosyvoice_vllm.checkpoint.weights import Weights

_EAGER_AHEAD = 8  # frames, at which a first chunk's last one is off by about 0.5%


class Centred(Design):
    """CosyVoice2's vocoder, whose convolutions read as far ahead as behind."""

    taps_ahead = None

    def source(self, weights: Weights, config: VocoderConfig) -> Source:
        return _GlidingSource(weights, config, self.at.exact)

    def first(self, weights: Weights) -> Linear:
        return self.at.conv(weights)

    def up(self, weights: Weights, stride: int) -> Linear:
        return self.at.upsampling(weights.weight(), weights.bias(), stride)

    def down_padding(self, stride: int) -> int:
        return stride // 2

    def context(self, vocoder: Vocoder) -> Context:
        frames = vocoder.frames_behind(source_spread=vocoder.config.frame_samples // 2)
        return Context(behind=frames, ahead=frames, eager_ahead=_EAGER_AHEAD)


class _GlidingSource(Source):
    def __init__(self, weights: Weights, config: VocoderConfig, at: Placement) -> None:
        convs = [at.conv(conv) for conv in (weights / "f0_predictor.condnet").children()]
        super().__init__(weights, config, at, convs)
        samples = config.frame_samples
        self._offsets = at.put((torch.arange(samples) + 0.5) / samples - 0.5)[:, None]

    @staticmethod
    def draw_noise(num_samples: int, num_harmonics: int) -> Tensor:
        return torch.randn(num_samples, num_harmonics, generator=torch.Generator().manual_seed(0))

    def _cycles(self, middle: Tensor, per_sample: Tensor, timeline: Timeline) -> Tensor:
        """A harmonic's phase is linear between the middles of two frames."""
        samples = self._config.frame_samples
        slope = ((per_sample[:, None] * self._harmonics).frac() * samples).float()
        slope_before = slope.where(timeline.is_inside.roll(1)[:, None], 0)
        slopes = slope_before[:, None].where(self._offsets < 0, slope.roll(-1, 0)[:, None])
        return torch.addcmul(middle, slopes, self._offsets)
