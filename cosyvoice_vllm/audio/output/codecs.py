"""FFmpeg's resampler and encoders, fed a chunk at a time."""

import struct
import weakref
from dataclasses import dataclass, field
from typing import cast

import av
import numpy as np

from cosyvoice_vllm.audio.pcm import Samples, to_pcm
from cosyvoice_vllm.core.encoding import Encoding


@dataclass(frozen=True)
class _Format:
    muxer: str
    codec: str
    bits_per_sample: float = 0  # the bit rate follows the sample rate; 0 is lossless
    muxer_options: dict[str, str] = field(default_factory=dict)
    codec_options: dict[str, str] = field(default_factory=dict)


_FORMATS = {
    # FLAC's default frame would hold back 100 ms, and its default header has 8 kB of padding.
    Encoding.FLAC: _Format(
        "flac", "flac", 0, {"metadata_header_padding": "0"}, {"frame_size": "512"}
    ),
    # The bit reservoir delays each frame until later ones have been coded.
    Encoding.MP3: _Format(
        "mp3",
        "libmp3lame",
        8 / 3,
        {"id3v2_version": "3", "metadata_header_padding": "0", "write_xing": "0"},
        {"reservoir": "0"},
    ),
    # By default a page is written only when it holds a second of audio.
    Encoding.OPUS: _Format("ogg", "libopus", 2, {"page_duration": "20000"}),
    Encoding.AAC: _Format("adts", "aac", 8 / 3),
}
# Longer than half of the resampler's filter at any pair of rates.
_DRAIN_SAMPLES = 1024
_OGG_PAGE = struct.Struct("<6xq12xB")  # its granule position and its number of lacing values
_OPUS_RATE = 48000  # of granule positions, whatever the stream's rate


class Resampler:
    """Changes a stream's rate. The output does not depend on where the input was cut."""

    def __init__(self, rate_in: int, rate_out: int) -> None:
        self._rate_in = rate_in
        self._rate_out = rate_out
        self._num_in = self._num_out = 0
        self._filter = av.AudioResampler("flt", "mono", rate_out)

    def push(self, samples: Samples) -> Samples:
        if not len(samples):
            return samples
        row = np.ascontiguousarray(samples, np.float32)[None]
        frame = av.AudioFrame.from_ndarray(row, "flt", "mono")
        frame.sample_rate = self._rate_in
        parts = [part.to_ndarray()[0] for part in self._filter.resample(frame)]
        result = np.concatenate([np.empty(0, np.float32), *parts])
        self._num_in += len(samples)
        self._num_out += len(result)
        return result

    def finish(self) -> Samples:
        # Drained with silence because FFmpeg's own flush does not promise an exact length.
        missing = -(-self._num_in * self._rate_out // self._rate_in) - self._num_out
        return self.push(np.zeros(_DRAIN_SAMPLES, np.float32))[:missing]


class _Pipe:
    """Collects a muxer's bytes. It has no `seek`, so the muxer cannot change what was sent."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class Compressor:
    """Encodes one stream as FLAC, MP3, Opus or AAC. AAC's container has no place for `tags`."""

    def __init__(self, encoding: Encoding, sample_rate: int, tags: dict[str, str]) -> None:
        chosen = _FORMATS[encoding]
        self._sample_rate = sample_rate
        self._position = 0
        self.num_samples_out = 0  # that the bytes returned so far decode to, after the lead-in
        self._is_ogg = chosen.muxer == "ogg"
        self._lead_in: int | None = None
        self._pipe = _Pipe()
        # "bitexact" leaves out random stream serials, so equal audio gives equal bytes.
        options = {"flush_packets": "1", "fflags": "+bitexact", **chosen.muxer_options}
        self._container = av.open(self._pipe, "w", chosen.muxer, container_options=options)
        self._container.metadata.update(tags)
        # The container and its stream refer to each other. Without this, a cancelled reply
        # would keep the codec's megabytes until the next full garbage collection.
        self._close = weakref.finalize(self, self._container.close)
        stream = self._container.add_stream(chosen.codec, sample_rate, dict(chosen.codec_options))
        self._stream = cast(av.AudioStream, stream)
        self._stream.layout = "mono"
        self._stream.bit_rate = round(chosen.bits_per_sample * sample_rate)

    def push(self, samples: Samples) -> bytes:
        if len(samples):
            row = np.frombuffer(to_pcm(samples, Encoding.PCM_S16), np.int16)[None]
            frame = av.AudioFrame.from_ndarray(row, "s16", "mono")
            frame.sample_rate = self._sample_rate
            frame.pts = self._position
            self._position += len(samples)
            for packet in self._stream.encode(frame):
                self._count(packet)
                self._container.mux(packet)
        data = self._pipe.take()
        if self._is_ogg:
            self._count_pages(data)
        return data

    def finish(self) -> bytes:
        self._container.start_encoding()  # a stream without audio still gets its header
        self._container.mux(self._stream.encode(None))
        self._close()
        self.num_samples_out = self._position
        return self._pipe.take()

    def _count(self, packet: av.Packet) -> None:
        start = packet.pts or 0  # in samples, and below zero during the codec's lead-in
        if self._lead_in is None:
            self._lead_in = -start
        if not self._is_ogg:
            self.num_samples_out = max(0, start + (packet.duration or 0))

    def _count_pages(self, data: bytes) -> None:
        """Count the samples in Ogg pages, since that muxer holds packets back."""
        at = 0
        while at < len(data):
            granule, num_lacings = _OGG_PAGE.unpack_from(data, at)
            at += _OGG_PAGE.size
            at += num_lacings + sum(data[at : at + num_lacings])
            end = granule * self._sample_rate // _OPUS_RATE - (self._lead_in or 0)
            self.num_samples_out = max(self.num_samples_out, end)
