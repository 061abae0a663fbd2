"""Turns a timeline of mel windows into their waveforms, with the HiFT vocoder."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.hift.source import Source
from cosyvoice_vllm.acoustic.hift.spectrum import Spectrum
from cosyvoice_vllm.acoustic.layers import Linear, Placement
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.stream import Geometry
from cosyvoice_vllm.acoustic.timeline import Timeline
from cosyvoice_vllm.checkpoint.config import VocoderConfig
from cosyvoice_vllm.checkpoint.weights import Weights

_LAST_SLOPE = 0.01
_EAGER_AHEAD = 8  # frames, at which a first chunk's last one is off by about 0.5%


class Vocoder:
    """HiFT is a HiFi-GAN with a harmonic source, and with an inverse STFT as its last layer.

    This is CosyVoice2's, whose convolutions read as far ahead as behind.
    """

    source_type = Source
    taps_ahead: int | None = None  # of the ResBlocks' convolutions and of the last one

    def __init__(self, weights: Weights, config: VocoderConfig, at: Placement, ops: Ops) -> None:
        self.config = config
        self.at = at
        self._ops = ops
        self.dtype = at.dtype
        self.source = self.source_type(weights, config, at)
        self._spectrum = Spectrum(config, at)
        self._pre = self._conv_pre(weights / "conv_pre")
        padding = self._spectrum.padding
        self._levels = [
            _Level(weights, index, padding, self) for index in range(len(config.upsample_rates))
        ]
        # The generations' files have the same names, and tell each other apart only here.
        if self._levels[0].up.num_inputs != self._pre.num_outputs:
            raise weights.misfit("ups.0 has the shape of another generation's")
        post = weights / "conv_post"
        kernel = F.pad(post.weight().transpose(1, 2), (0, 0, 0, 0, 0, padding))
        layer = at.layer(kernel, F.pad(post.bias(), (0, padding)), kernel.shape[1])
        self._post = replace(layer, taps_ahead=self.taps_ahead)
        weights.check_all_taken()

        widest = (math.ceil((level.widest + 1) / level.per_frame) for level in self._levels)
        self.geometry = Geometry(
            gap=max(self._pre.reach, *widest),
            behind=self._frames_behind(),
            ahead=self._frames_ahead(is_eager=False),
            eager_ahead=self._frames_ahead(is_eager=True),
            pitch_reach=self.source.pitch_behind,
            frame_samples=config.frame_samples,
            num_mels=self._pre.num_inputs,
        )

    def __call__(self, mel: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the arrays of `timeline.pack` into samples, and each frame's starting phase."""
        timeline = Timeline(table)
        source, phase = self.source(self.source.pitch(mel, timeline), timeline)
        return self.decode(mel, source, timeline), phase

    def decode(self, mel: Tensor, source: Tensor, timeline: Timeline) -> Tensor:
        """Turn the mel and its excitation into samples."""
        ops = self._ops
        columns = self._spectrum.mask(timeline)
        spectrum = self._spectrum.analyse(source, timeline, columns).to(self.dtype)
        mask = timeline.mask(1)
        x = ops.conv(mel.to(self.dtype), self._pre, mask)
        for level in self._levels:
            x = ops.conv(F.leaky_relu(x, self.config.slope), level.up, mask)
            x = x.view(len(timeline) * level.per_frame, -1)
            if level is self._levels[-1]:
                x = _reflect_first_column(x, timeline)
                mask = columns
            else:
                mask = timeline.mask(level.per_frame)
            x = level(ops, x, spectrum, mask)
        y = ops.conv(F.leaky_relu(x, _LAST_SLOPE), self._post, mask)
        return self._spectrum.synthesise(y, mask).clamp(-self.config.limit, self.config.limit)

    def upsampling(self, weights: Weights, stride: int) -> Linear:
        """Build one upsampling layer, a transposed convolution."""
        return self.at.upsampling(weights.weight(), weights.bias(), stride)

    def down_padding(self, stride: int) -> int:
        """Count the zeros before the source's spectrum, for the convolution that shortens it."""
        return stride // 2

    def _conv_pre(self, weights: Weights) -> Linear:
        """Build the convolution that reads the mel."""
        return self.at.conv(weights)

    def _frames_ahead(self, is_eager: bool) -> int:
        """Count the frames of look-ahead that a frame needs, or that a first chunk can do with."""
        return _EAGER_AHEAD if is_eager else self._frames_behind()

    def _frames_behind(self) -> int:
        """Count the frames before its own that a frame's samples depend on, given the phase.

        The receptive field is summed in samples, from the output back to the mel and the source.
        """
        config = self.config
        frame = config.frame_samples
        reach = config.n_fft // 2 + self._post.behind * config.hop
        farthest = 0
        for level, rate in zip(self._levels[::-1], config.upsample_rates[::-1], strict=True):
            column = frame // level.per_frame
            reach += max(resblock.behind for resblock in level.resblocks) * column
            source = (level.source_resblock.behind + 1) * column + config.n_fft // 2
            farthest = max(farthest, reach + source + int(self.source.spread * frame))
            reach += level.up.behind * rate * column
        decoder = math.ceil(max(farthest, reach + self._pre.behind * frame) / frame)
        return decoder + self.source.pitch_behind


def _reflect_first_column(x: Tensor, timeline: Timeline) -> Tensor:
    """Put a copy of each window's second column in front of it."""
    columns, start, _ = timeline.bounds(len(x) // len(timeline))
    return x.index_select(0, torch.where(columns == start, columns + 1, columns - 1).flatten())


class _ResBlock:
    """Applies HiFi-GAN's residual stack of dilated convolutions, with Snake activations."""

    def __init__(self, weights: Weights, dilations: Sequence[int], vocoder: Vocoder) -> None:
        at = vocoder.at
        self._units = [
            (
                at.exact.put(weights.take(f"activations1.{index}.alpha")),
                at.conv(weights / "convs1" / index, dilation, vocoder.taps_ahead),
                at.exact.put(weights.take(f"activations2.{index}.alpha")),
                at.conv(weights / "convs2" / index, 1, vocoder.taps_ahead),
            )
            for index, dilation in enumerate(dilations)
        ]
        self.behind = sum(first.behind + second.behind for _, first, _, second in self._units)
        self.widest = max(first.reach for _, first, _, _ in self._units)

    def __call__(self, ops: Ops, x: Tensor, mask: Tensor) -> Tensor:
        for first_alpha, first, second_alpha, second in self._units:
            h = ops.conv(ops.snake(x, first_alpha), first, mask, alpha=second_alpha)
            x = ops.conv(h, second, mask, residual=x)
        return x


class _Level:
    """Holds one upsampling stage, which adds the source and averages several ResBlocks."""

    def __init__(self, weights: Weights, index: int, padding: int, vocoder: Vocoder) -> None:
        config = vocoder.config
        rates = config.upsample_rates
        self.per_frame = math.prod(rates[: index + 1])
        down = weights / "source_downs" / index
        self.up = vocoder.upsampling(weights / "ups" / index, rates[index])
        kernel = F.pad(down.weight(), (0, 0, 0, padding))
        stride = math.prod(rates[index + 1 :])
        zeros = vocoder.down_padding(stride)
        self._down = vocoder.at.downsampling(kernel, down.bias(), stride, zeros)
        self.source_resblock = _ResBlock(
            weights / "source_resblocks" / index, config.source_dilations[index], vocoder
        )
        first = index * len(config.dilations)
        self.resblocks = [
            _ResBlock(weights / "resblocks" / (first + offset), dilations, vocoder)
            for offset, dilations in enumerate(config.dilations)
        ]
        self.widest = max(resblock.widest for resblock in (self.source_resblock, *self.resblocks))

    def __call__(self, ops: Ops, x: Tensor, spectrum: Tensor, mask: Tensor) -> Tensor:
        source = ops.conv(spectrum.view(len(x), -1), self._down, mask)
        x = x + self.source_resblock(ops, source, mask)
        total = self.resblocks[0](ops, x, mask)
        for resblock in self.resblocks[1:]:
            total += resblock(ops, x, mask)
        return total.div_(len(self.resblocks))
