"""Turns the vocoder's chunks into one stream in the requested encoding and rate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cosyvoice_vllm.audio.output.headers import wav_header
from cosyvoice_vllm.audio.output.marking import synthetic_tags
from cosyvoice_vllm.audio.pcm import Samples, to_pcm
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.extras import require_pyav

if TYPE_CHECKING:
    from cosyvoice_vllm.audio.output.codecs import Compressor, Resampler

_ANY_RATE = range(8000, 48001)
_MPEG_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_CODEC_RATES: dict[Encoding, Sequence[int]] = {
    Encoding.FLAC: _ANY_RATE,
    Encoding.MP3: _MPEG_RATES,
    Encoding.AAC: _MPEG_RATES,
    Encoding.OPUS: (8000, 12000, 16000, 24000, 48000),
}


def default_rate(encoding: Encoding, source_rate: int) -> int:
    """The rate of a request that names none: the lowest that loses nothing, or a telephone's."""
    if encoding in (Encoding.MULAW, Encoding.ALAW):
        return 8000
    rates = _CODEC_RATES.get(encoding, _ANY_RATE)
    if source_rate in rates:
        return source_rate
    return next((rate for rate in rates if rate > source_rate), rates[-1])


class Encoder:
    """Encodes one stream. Join what `encode` and `finish` return; use one thread at a time.

    n source samples become ceil(n * sample_rate / source_rate), before a lossy codec's padding.
    With a `content_id`, FLAC, MP3 and Opus are tagged as synthetic speech.
    """

    def __init__(
        self, encoding: Encoding, source_rate: int, sample_rate: int, content_id: str | None = None
    ) -> None:
        _check_rate(encoding, sample_rate)
        self.encoding = encoding
        self.sample_rate = sample_rate
        self.num_samples = 0  # encoded so far, at `sample_rate`
        self._header = wav_header(sample_rate) if encoding == Encoding.WAV else b""
        self._is_finished = False
        self._resampler: Resampler | None = None
        self._compressor: Compressor | None = None
        if sample_rate != source_rate or encoding in _CODEC_RATES:
            require_pyav(f"{encoding} output at {sample_rate} Hz")
            from cosyvoice_vllm.audio.output import codecs

            if sample_rate != source_rate:
                self._resampler = codecs.Resampler(source_rate, sample_rate)
            if encoding in _CODEC_RATES:
                tags = synthetic_tags(content_id) if content_id else {}
                self._compressor = codecs.Compressor(encoding, sample_rate, tags)

    @property
    def is_trivial(self) -> bool:
        """Whether `encode` only converts samples, and so is cheap enough for an event loop."""
        return self._resampler is None and self._compressor is None

    @property
    def needs_audio(self) -> bool:
        """Whether players refuse a stream of its kind that has no samples."""
        return self._compressor is not None

    @property
    def num_samples_out(self) -> int:
        """How many of `num_samples` the bytes returned so far decode to."""
        return self._compressor.num_samples_out if self._compressor else self.num_samples

    def encode(self, samples: Samples) -> bytes:
        """Encode a chunk. The result is empty while the codec waits for a whole frame."""
        if self._is_finished:
            raise RuntimeError("encode() was called after finish()")
        return self._pack(self._resampler.push(samples) if self._resampler else samples)

    def finish(self) -> bytes:
        """End the stream, and return what the resampler and the codec still hold."""
        if self._is_finished:
            return b""
        self._is_finished = True
        data = self._pack(self._resampler.finish() if self._resampler else np.empty(0, np.float32))
        return data + self._compressor.finish() if self._compressor else data

    def _pack(self, samples: Samples) -> bytes:
        self.num_samples += len(samples)
        if self._compressor:
            return self._compressor.push(samples)
        header, self._header = self._header, b""
        is_wav = self.encoding == Encoding.WAV
        return header + to_pcm(samples, Encoding.PCM_S16 if is_wav else self.encoding)


def _check_rate(encoding: Encoding, sample_rate: int) -> None:
    rates = _CODEC_RATES.get(encoding, _ANY_RATE)
    if sample_rate not in rates:
        allowed = f"{rates[0]} to {rates[-1]}" if rates is _ANY_RATE else ", ".join(map(str, rates))
        raise InvalidRequestError(
            f"{encoding} output cannot have a sample rate of {sample_rate} Hz; "
            f"it allows {allowed} Hz"
        )
