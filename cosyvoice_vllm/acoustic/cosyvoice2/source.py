"""The vocoder's excitation: pitch from the mel, then harmonics and noise. Always in float32."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.timeline import ANCHOR, ANCHOR_PHASE, POSITION, START, Timeline
from cosyvoice_vllm.checkpoint.config import VocoderConfig
from cosyvoice_vllm.checkpoint.weights import Weights

# Phase is counted in integers, so that it never drifts and no window rounds its neighbour's.
_CYCLE = 1 << 40
_NOISE_FRAMES = 2048


class Source:
    def __init__(self, weights: Weights, config: VocoderConfig, at: Placement) -> None:
        at, self._config = at.exact, config
        self._convs = [at.conv(conv) for conv in (weights / "f0_predictor.condnet").children()]
        self._classifier = at.linear(weights / "f0_predictor.classifier")
        mix = weights / "m_source.l_linear"
        self._mix = at.linear(mix)
        num_harmonics, samples = mix.weight().shape[1], config.frame_samples
        # The noise is tied to the position in a segment, and repeats after _NOISE_FRAMES.
        self._noise = at.put(torch.zeros(_NOISE_FRAMES, samples))
        generator = torch.Generator().manual_seed(0)
        self.set_noise(torch.randn(_NOISE_FRAMES * samples, num_harmonics, generator=generator))
        self._harmonics = torch.arange(1, num_harmonics + 1, device=at.device)
        self._offsets = at.put((torch.arange(samples) + 0.5) / samples - 0.5)[:, None]

    @property
    def pitch_reach(self) -> int:
        return sum(conv.reach for conv in self._convs)

    def set_noise(self, noise: Tensor) -> None:
        """[samples, harmonics] from a segment's start. Only its mix ever matters."""
        mixed = noise.float() @ self._mix.weight[0].cpu()
        self._noise.view(-1)[: len(mixed)] = mixed.to(self._noise.device)

    def pitch(self, mel: Tensor, timeline: Timeline) -> Tensor:
        """In Hz, one for each frame."""
        x, is_inside = mel, timeline.is_inside
        for conv in self._convs:
            taps = F.pad(x, (0, 0, conv.reach, conv.reach)).unfold(0, conv.taps, 1)
            x = F.linear(taps.transpose(1, 2).flatten(1), conv.weight, conv.bias)
            x = F.elu(x).where(is_inside[:, None], 0)
        pitch = F.linear(x, self._classifier.weight, self._classifier.bias)[:, 0]
        return pitch.abs().where(is_inside, 0)

    def __call__(self, pitch: Tensor, timeline: Timeline) -> tuple[Tensor, Tensor]:
        """The samples, and the phase at which each frame starts, for a later window's anchor."""
        config, table = self._config, timeline.table
        per_sample = pitch.double() / config.sample_rate
        advance = ((per_sample * config.frame_samples).frac() * _CYCLE).long()
        total = advance.cumsum(0) - advance
        phase = (total - total[table[:, ANCHOR]] + table[:, ANCHOR_PHASE]) % _CYCLE

        # A harmonic's phase is known at the middle of each frame, and linear in between.
        middle = ((phase + advance)[:, None] * self._harmonics % _CYCLE).double() / _CYCLE
        slope = ((per_sample[:, None] * self._harmonics).frac() * config.frame_samples).float()
        slope_before = slope.where(timeline.is_inside.roll(1)[:, None], 0)
        slopes = slope_before[:, None].where(self._offsets < 0, slope.roll(-1, 0)[:, None])
        cycles = torch.addcmul(middle.float()[:, None], slopes, self._offsets)
        sines = (cycles.frac_().mul_(2 * math.pi).sin_() * self._mix.weight[0]).sum(2)

        frames = torch.arange(len(table), device=table.device)
        noise = self._noise[(frames - table[:, START] + table[:, POSITION]) % len(self._noise)]
        voiced = config.sine_amplitude * sines + config.noise_deviation * noise
        unvoiced = config.sine_amplitude / 3 * noise
        mixed = voiced.where(pitch[:, None] > config.voiced_threshold, unvoiced)
        return torch.tanh(mixed + self._mix.bias).flatten(), phase
