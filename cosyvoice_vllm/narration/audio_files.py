"""Writes a finished recording through FFmpeg, with its tags, cover and chapter marks."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition

from cosyvoice_vllm.audio import Samples, default_rate, to_pcm
from cosyvoice_vllm.audio.output.marking import mark_wav, synthetic_tags
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.files import open_atomically

_MP3_KBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256)
_CD_RATE = 44100
_PICTURES = {b"\xff\xd8\xff": "jpeg_pipe", b"\x89PNG": "png_pipe"}
# At this bit rate, the fast coder takes under half the default's time and adds less noise.
_CODEC_OPTIONS = {"aac": {"aac_coder": "fast"}}


@dataclass(frozen=True)
class _Format:
    muxer: str
    codec: str
    encoding: Encoding  # whose sample rates it has
    bit_rate: int = 0
    has_cover: bool = False
    options: dict[str, str] = field(default_factory=dict)


_FORMATS = {
    "m4b": _Format("mp4", "aac", Encoding.AAC, 64000, True, {"brand": "M4B "}),
    "m4a": _Format("mp4", "aac", Encoding.AAC, 64000, True, {"brand": "M4A "}),
    "mp3": _Format("mp3", "libmp3lame", Encoding.MP3, 64000, True, {"id3v2_version": "3"}),
    "opus": _Format("opus", "libopus", Encoding.OPUS, 40000),
    "ogg": _Format("ogg", "libopus", Encoding.OPUS, 40000),
    "flac": _Format("flac", "flac", Encoding.FLAC, 0, True),
    "wav": _Format("wav", "pcm_s16le", Encoding.WAV, options={"rf64": "auto"}),
}


@dataclass(frozen=True)
class Labels:
    """What a finished file gets besides its sound."""

    tags: Mapping[str, str] = field(default_factory=dict)
    cover: bytes = field(default=b"", repr=False)
    bit_rate: int | None = None  # in bit/s; None is the format's default
    content_id: str = ""

    @property
    def all_tags(self) -> dict[str, str]:
        """The tags that have a value, and those that say that the speech is synthetic."""
        given = {name: text for name, text in self.tags.items() if text}
        return given | synthetic_tags(self.content_id)


class AudioFile:
    def __init__(
        self, container: OutputContainer, chosen: _Format, rate: int, bit_rate: int | None
    ) -> None:
        self._container = container
        self._rate = rate
        self._position = 0
        stream = container.add_stream(chosen.codec, _rate_for(chosen, rate, bit_rate))
        self._stream = cast(av.AudioStream, stream)
        self._stream.layout = "mono"
        self._stream.bit_rate = bit_rate or chosen.bit_rate
        self._stream.options = dict(_CODEC_OPTIONS.get(chosen.codec, {}))

    def write(self, samples: Samples) -> None:
        row = np.frombuffer(to_pcm(samples, Encoding.PCM_S16), np.int16)[None]
        frame = av.AudioFrame.from_ndarray(row, "s16", "mono")
        frame.sample_rate = self._rate
        frame.pts = self._position
        self._position += len(samples)
        self._container.mux(self._stream.encode(frame))

    def mark_chapters(self, chapters: Sequence[tuple[str, int]]) -> None:
        """Each title with its first sample, once all is written. M4B and M4A keep them."""
        if self._container.format.name != "mp4":
            return
        ends = [*(start for _, start in chapters[1:]), self._position]
        self._container.set_chapters(
            [
                {
                    "id": index,
                    "start": start * 1000 // self._rate,
                    "end": end * 1000 // self._rate,
                    "time_base": Fraction(1, 1000),
                    "metadata": {"title": title},
                }
                for index, ((title, start), end) in enumerate(zip(chapters, ends, strict=True))
            ]
        )

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))


@contextmanager
def open_audio(path: Path, rate: int, labels: Labels) -> Iterator[AudioFile]:
    """The ending of `path` picks the format. The file appears whole or not at all."""
    with open_atomically(path) as file, _open(file, path.suffix[1:].lower(), rate, labels) as audio:
        yield audio


def open_container(file: BinaryIO, muxer: str, options: Mapping[str, str]) -> OutputContainer:
    """Let FFmpeg write a file. It opens a real one itself, so that a full disk is an OSError."""
    target = str(Path(file.name).absolute()) if hasattr(file, "name") else file
    return av.open(target, "w", muxer, container_options=dict(options))


def check_format(ending: str, rate: int, labels: Labels) -> None:
    """Writes a moment of silence to nowhere, so that a missing codec shows before any work."""
    try:
        with _open(io.BytesIO(), ending, rate, labels) as audio:
            audio.write(np.zeros(rate // 10, np.float32))
    except (ValueError, av.FFmpegError) as error:
        raise ConfigurationError(f"This PyAV cannot write {ending}: {error}") from error


def read_tags(path: Path) -> dict[str, str]:
    """Return the tags of a file in one of our formats. Any other file has none."""
    if path.suffix[1:] not in _FORMATS:
        return {}
    try:
        with av.open(str(path), metadata_errors="replace") as file:
            tags = [file.metadata, *(stream.metadata for stream in file.streams.audio)]
    except av.FFmpegError:
        return {}
    return {name.lower(): text for own in tags for name, text in own.items()}


def is_picture(data: bytes) -> bool:
    """Whether it is a JPEG or PNG file, which are what players show."""
    if not (kind := _kind_of(data)):
        return False
    try:
        with av.open(io.BytesIO(data), "r", kind) as picture:
            return picture.streams.video[0].width > 0
    except av.FFmpegError:
        return False


@contextmanager
def _open(file: BinaryIO, ending: str, rate: int, labels: Labels) -> Iterator[AudioFile]:
    chosen = _FORMATS[ending]
    with open_container(file, chosen.muxer, chosen.options) as container:
        tags = labels.all_tags
        if chosen.muxer == "mp4":  # its own key for the label would hide the title and the cover
            tags["comment"] += f" AIGC: {tags['AIGC']}"
        container.metadata.update(tags)
        audio = AudioFile(container, chosen, rate, labels.bit_rate)
        if labels.cover and chosen.has_cover:
            _attach(container, labels.cover)
        yield audio
        audio.finish()
    if ending == "wav":
        mark_wav(file, labels.content_id)


def _rate_for(chosen: _Format, rate: int, bit_rate: int | None) -> int:
    """The sample rate that carries the bit rate. MP3 and AAC would silently use a lower one."""
    rate = default_rate(chosen.encoding, rate)
    if bit_rate is None or chosen.codec == "libopus":
        return rate
    if chosen.codec == "libmp3lame" and bit_rate // 1000 not in _MP3_KBITS:
        raise ConfigurationError(f"--bit-rate for MP3 is one of {', '.join(map(str, _MP3_KBITS))}.")
    most = (64000 if rate < 16000 else 160000) if chosen.codec == "libmp3lame" else 6 * rate
    return rate if bit_rate <= most else max(rate, _CD_RATE)


def _attach(container: OutputContainer, cover: bytes) -> None:
    with av.open(io.BytesIO(cover), "r", _kind_of(cover)) as picture:
        stream = container.add_stream_from_template(picture.streams.video[0])
    stream.disposition = Disposition.attached_pic
    stream.metadata["comment"] = "Cover (front)"
    packet = av.Packet(cover)
    packet.stream = stream
    packet.pts = packet.dts = 0
    packet.time_base = Fraction(1, 1000)
    container.mux(packet)


def _kind_of(picture: bytes) -> str | None:
    return next((kind for start, kind in _PICTURES.items() if picture.startswith(start)), None)
