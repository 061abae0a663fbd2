"""Computes the vocoder's short-time Fourier transforms, as float32 matrix products."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.timeline import Timeline
from cosyvoice_vllm.checkpoint.config import VocoderConfig

_MAX_MAGNITUDE = 100
_ALIGNMENT = 16


class Spectrum:
    """Computes the STFT and its inverse, for every window of a timeline.

    A window has one column more than its frames make. That column lies in the gap after it.
    """

    def __init__(self, config: VocoderConfig, at: Placement) -> None:
        self._size = config.n_fft
        self._hop = config.hop
        self._bins = config.n_fft // 2 + 1
        self.per_frame = config.frame_samples // config.hop
        # Real parts, imaginary parts, then zeros up to a width that GPUs load quickly.
        self.padding = -2 * self._bins % _ALIGNMENT

        window = torch.hann_window(config.n_fft, dtype=torch.float64)
        angles = torch.arange(self._size).double()[:, None] * torch.arange(self._bins)
        angles *= 2 * math.pi / self._size
        basis = torch.cat([angles.cos(), -angles.sin()], 1) * window[:, None]
        counts = torch.full((self._bins,), 2.0)  # every bin but the outer two has a mirror image
        counts[0] = counts[-1] = 1
        self._forward = at.exact.put(F.pad(basis, (0, self.padding)))
        self._inverse = at.exact.put((basis * counts.repeat(2) / self._size).T)
        self._window_power = at.exact.put(window.square())

    def mask(self, timeline: Timeline) -> Tensor:
        """Mark the columns that belong to a window."""
        columns, _, end = timeline.bounds(self.per_frame)
        return (columns <= end).flatten()

    def analyse(self, samples: Tensor, timeline: Timeline, mask: Tensor) -> Tensor:
        """Compute the STFT, with each window reflected at its own ends."""
        columns, start, end = timeline.bounds(self.per_frame)
        first = start[:, :, None] * self._hop
        last = end[:, :, None] * self._hop - 1
        offsets = torch.arange(-self._size // 2, self._size // 2, device=samples.device)
        index = first + (columns[:, :, None] * self._hop + offsets - first).abs()
        index = (last - (last - index).abs()).clamp_(0, len(samples) - 1)
        return (samples[index.flatten(0, 1)] @ self._forward).where(mask[:, None], 0)

    def synthesise(self, y: Tensor, mask: Tensor) -> Tensor:
        """Compute the inverse STFT of log magnitudes, and values whose sines are the phases."""
        magnitude = y[:, : self._bins].float().exp().clamp(max=_MAX_MAGNITUDE)
        angle = y[:, self._bins : 2 * self._bins].float().sin()
        parts = torch.cat([magnitude * angle.cos(), magnitude * angle.sin()], 1)
        summed = self._overlap_add((parts @ self._inverse).where(mask[:, None], 0))
        return summed / self._overlap_add(mask[:, None] * self._window_power).clamp(min=1e-11)

    def _overlap_add(self, pieces: Tensor) -> Tensor:
        overlap = self._size // self._hop
        length = len(pieces)
        padded = F.pad(pieces, (0, 0, overlap, overlap)).view(-1, overlap, self._hop)
        first = overlap + overlap // 2
        shifted = [padded[first - part : first - part + length, part] for part in range(overlap)]
        return torch.stack(shifted).sum(0).flatten()
