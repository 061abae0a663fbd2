"""Makes the vocoder's excitation signal from the mel, in float32 or better."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.layers import Linear, Placement
from cosyvoice_vllm.acoustic.timeline import ANCHOR, ANCHOR_PHASE, POSITION, START, Timeline
from cosyvoice_vllm.checkpoint.config import VocoderConfig
from cosyvoice_vllm.checkpoint.weights import Weights

# Phase is counted in integers, so that it never drifts and no window rounds its neighbour's.
_CYCLE = 1 << 40
_NOISE_FRAMES = 2048


class Source:
    """Predicts the pitch, and makes a harmonic-plus-noise source (NSF) from it.

    This one is CosyVoice2's, with centred convolutions and sines that glide from frame to frame.
    """

    spread = 0.5  # how far past its own frame a pitch reaches, in frames

    def __init__(self, weights: Weights, config: VocoderConfig, at: Placement) -> None:
        self._config = config
        self._convs = self._pitch_convs((weights / "f0_predictor.condnet").children(), at)
        # How many earlier and later frames a frame's pitch depends on.
        self.pitch_behind = sum(conv.behind for conv in self._convs)
        self.pitch_ahead = sum(conv.ahead for conv in self._convs)
        pitch_at = Placement(at.device, self._convs[0].weight.dtype)
        self._classifier = pitch_at.linear(weights / "f0_predictor.classifier")
        self._mix = at.exact.linear(weights / "m_source.l_linear")
        num_harmonics = self._mix.num_inputs
        samples = config.frame_samples
        # The noise is tied to the position in a segment, and repeats after _NOISE_FRAMES.
        self._noise = at.exact.put(torch.zeros(_NOISE_FRAMES, samples))
        self.set_noise(self.draw_noise(_NOISE_FRAMES * samples, num_harmonics))
        self._harmonics = torch.arange(1, num_harmonics + 1, device=at.device)
        self._offsets = at.exact.put((torch.arange(samples) + 0.5) / samples - 0.5)[:, None]

    @staticmethod
    def draw_noise(num_samples: int, num_harmonics: int) -> Tensor:
        """Draw the source's Gaussian noise, with the same values at every call."""
        return torch.randn(num_samples, num_harmonics, generator=torch.Generator().manual_seed(0))

    def set_noise(self, noise: Tensor) -> None:
        """Replace the noise with [samples, harmonics], counted from a segment's start."""
        mixed = noise.float() @ self._mix.weight[0].cpu()
        self._noise.view(-1)[: len(mixed)] = mixed.to(self._noise.device)

    def pitch(self, mel: Tensor, timeline: Timeline) -> Tensor:
        """Predict each frame's pitch, in Hz."""
        x = mel.to(self._classifier.weight.dtype)
        is_inside = timeline.is_inside
        for conv in self._convs:
            taps = F.pad(x, (0, 0, conv.behind, conv.ahead)).unfold(0, conv.taps, 1)
            x = F.linear(taps.transpose(1, 2).flatten(1), conv.weight, conv.bias)
            x = F.elu(x).where(is_inside[:, None], 0)
        pitch = F.linear(x, self._classifier.weight, self._classifier.bias)[:, 0]
        return pitch.float().abs().where(is_inside, 0)

    def __call__(self, pitch: Tensor, timeline: Timeline) -> tuple[Tensor, Tensor]:
        """Return the excitation, and each frame's starting phase for a later window's anchor."""
        config = self._config
        table = timeline.table
        per_sample = pitch.double() / config.sample_rate
        advance = ((per_sample * config.frame_samples).frac() * _CYCLE).long()
        total = advance.cumsum(0) - advance
        phase = (total - total[table[:, ANCHOR]] + table[:, ANCHOR_PHASE]) % _CYCLE

        middle = ((phase + advance)[:, None] * self._harmonics % _CYCLE).double() / _CYCLE
        cycles = self._cycles(middle.float()[:, None], per_sample, timeline)
        sines = (cycles.frac_().mul_(2 * math.pi).sin_() * self._mix.weight[0]).sum(2)

        frames = torch.arange(len(table), device=table.device)
        noise = self._noise[(frames - table[:, START] + table[:, POSITION]) % len(self._noise)]
        voiced = config.sine_amplitude * sines + config.noise_deviation * noise
        unvoiced = config.sine_amplitude / 3 * noise
        mixed = voiced.where(pitch[:, None] > config.voiced_threshold, unvoiced)
        return torch.tanh(mixed + self._mix.bias).flatten(), phase

    def _pitch_convs(self, layers: list[Weights], at: Placement) -> list[Linear]:
        """Build the pitch predictor's convolutions, in the precision that it is to have."""
        return [at.exact.conv(conv) for conv in layers]

    def _cycles(self, middle: Tensor, per_sample: Tensor, timeline: Timeline) -> Tensor:
        """Compute the phases, as [frames, samples or 1, harmonics], linear between frames' middles.

        `middle` has those in the middle of each frame, and `per_sample` the frames' pitch.
        """
        samples = self._config.frame_samples
        slope = ((per_sample[:, None] * self._harmonics).frac() * samples).float()
        slope_before = slope.where(timeline.is_inside.roll(1)[:, None], 0)
        slopes = slope_before[:, None].where(self._offsets < 0, slope.roll(-1, 0)[:, None])
        return torch.addcmul(middle, slopes, self._offsets)
