"""The HiFT vocoder: a timeline of mel windows to their waveforms."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.cosyvoice2.source import Source
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.spectrum import Spectrum
from cosyvoice_vllm.acoustic.timeline import Timeline
from cosyvoice_vllm.checkpoint.config import VocoderConfig
from cosyvoice_vllm.checkpoint.weights import Weights

_LAST_SLOPE = 0.01


class Vocoder:
    def __init__(
        self,
        weights: Weights,
        config: VocoderConfig,
        at: Placement,
        ops: Ops,
    ) -> None:
        self.config, self._ops, self._dtype = config, ops, at.dtype
        self.source = Source(weights, config, at)
        self._spectrum = Spectrum(config, at)
        self._pre = at.conv(weights / "conv_pre")
        self._levels = [
            _Level(weights, index, config, self._spectrum.padding, at)
            for index in range(len(config.upsample_rates))
        ]
        post, padding = weights / "conv_post", self._spectrum.padding
        kernel = F.pad(post.weight().transpose(1, 2), (0, 0, 0, 0, 0, padding))
        self._post = at.layer(kernel, F.pad(post.bias(), (0, padding)), kernel.shape[1])
        weights.check_all_taken()

        # Frames of silence that keep any one layer from reading across to the next window.
        widest = (math.ceil((level.widest + 1) / level.per_frame) for level in self._levels)
        self.gap = max(self._pre.reach, *widest)
        # Frames on either side that a frame's samples depend on, given the phase.
        self.context = self._decoder_reach() + self.source.pitch_reach

    def __call__(self, mel: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        """The arrays of `timeline.pack` to the samples and each frame's phase."""
        timeline = Timeline(table)
        source, phase = self.source(self.source.pitch(mel, timeline), timeline)
        return self.decode(mel, source, timeline), phase

    def decode(self, mel: Tensor, source: Tensor, timeline: Timeline) -> Tensor:
        ops, columns = self._ops, self._spectrum.mask(timeline)
        spectrum = self._spectrum.analyse(source, timeline, columns).to(self._dtype)
        mask = timeline.mask(1)
        x = ops.conv(mel.to(self._dtype), self._pre, mask)
        for level in self._levels:
            x = ops.conv(F.leaky_relu(x, self.config.slope), level.up, mask)
            x = x.view(len(timeline) * level.per_frame, -1)
            if level is self._levels[-1]:
                x, mask = _reflect_first_column(x, timeline), columns
            else:
                mask = timeline.mask(level.per_frame)
            x = level(ops, x, spectrum, mask)
        y = ops.conv(F.leaky_relu(x, _LAST_SLOPE), self._post, mask)
        return self._spectrum.synthesise(y, mask).clamp(-self.config.limit, self.config.limit)

    def _decoder_reach(self) -> int:
        """In frames. It is summed in samples, from the output back to the mel and the source."""
        config, frame = self.config, self.config.frame_samples
        reach = config.n_fft // 2 + self._post.reach * config.hop
        farthest = 0
        for level in reversed(self._levels):
            column = frame // level.per_frame
            reach += max(block.reach for block in level.blocks) * column
            source = (level.source_block.reach + 1) * column + config.n_fft // 2
            farthest = max(farthest, reach + source + frame // 2)
            reach += level.up_width * column // 2
        return math.ceil(max(farthest, reach + self._pre.reach * frame) / frame)


def _reflect_first_column(x: Tensor, timeline: Timeline) -> Tensor:
    """Put a copy of each window's second column in front of it."""
    columns, start, _ = timeline.bounds(len(x) // len(timeline))
    return x.index_select(0, torch.where(columns == start, columns + 1, columns - 1).flatten())


class _ResidualBlock:
    def __init__(self, weights: Weights, dilations: Sequence[int], at: Placement) -> None:
        self._units = [
            (
                at.exact.put(weights.take(f"activations1.{index}.alpha")),
                at.conv(weights / "convs1" / index, dilation),
                at.exact.put(weights.take(f"activations2.{index}.alpha")),
                at.conv(weights / "convs2" / index),
            )
            for index, dilation in enumerate(dilations)
        ]
        self.reach = sum(first.reach + second.reach for _, first, _, second in self._units)
        self.widest = max(first.reach for _, first, _, _ in self._units)

    def __call__(self, ops: Ops, x: Tensor, mask: Tensor) -> Tensor:
        for first_alpha, first, second_alpha, second in self._units:
            h = ops.conv(ops.snake(x, first_alpha), first, mask, alpha=second_alpha)
            x = ops.conv(h, second, mask, residual=x)
        return x


class _Level:
    def __init__(
        self, weights: Weights, index: int, config: VocoderConfig, padding: int, at: Placement
    ) -> None:
        rates = config.upsample_rates
        self.per_frame = math.prod(rates[: index + 1])
        up, down = weights / "ups" / index, weights / "source_downs" / index
        self.up_width = up.weight().shape[2]
        self.up = at.upsampling(up.weight(), up.bias(), rates[index])
        kernel = F.pad(down.weight(), (0, 0, 0, padding))
        self._down = at.downsampling(kernel, down.bias(), math.prod(rates[index + 1 :]))
        self.source_block = _ResidualBlock(
            weights / "source_resblocks" / index, config.source_dilations[index], at
        )
        first = index * len(config.dilations)
        self.blocks = [
            _ResidualBlock(weights / "resblocks" / (first + offset), dilations, at)
            for offset, dilations in enumerate(config.dilations)
        ]
        self.widest = max(block.widest for block in (self.source_block, *self.blocks))

    def __call__(self, ops: Ops, x: Tensor, spectrum: Tensor, mask: Tensor) -> Tensor:
        source = ops.conv(spectrum.view(len(x), -1), self._down, mask)
        x = x + self.source_block(ops, source, mask)
        total = self.blocks[0](ops, x, mask)
        for block in self.blocks[1:]:
            total += block(ops, x, mask)
        return total.div_(len(self.blocks))
