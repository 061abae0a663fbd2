"""Writes a finished recording through FFmpeg, with its tags, cover and chapter marks."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition, Stream

from cosyvoice_vllm.audio import Samples, default_rate, to_pcm
from cosyvoice_vllm.audio.output.marking import mark_wav, synthetic_tags
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import ConfigurationError

_MP3_KBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256)
_CD_RATE = 44100
_PICTURES = {b"\xff\xd8\xff": "jpeg_pipe", b"\x89PNG": "png_pipe"}
# At this bit rate, the fast coder takes under half the default's time and adds less noise.
_CODEC_OPTIONS = {"aac": {"aac_coder": "fast"}}


@dataclass(frozen=True)
class _Format:
    """How FFmpeg writes the files that have one ending."""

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


class AudioFile:
    """An open file, whose sound track takes samples at `rate`."""

    def __init__(self, container: OutputContainer, stream: Stream, rate: int) -> None:
        self._container = container
        self._stream = cast(av.AudioStream, stream)
        self._rate = rate
        self._position = 0

    def write(self, samples: Samples) -> None:
        row = np.frombuffer(to_pcm(samples, Encoding.PCM_S16), np.int16)[None]
        self._encode(av.AudioFrame.from_ndarray(row, "s16", "mono"))

    def _encode(self, frame: av.AudioFrame) -> None:
        frame.sample_rate = self._rate
        frame.pts = self._position
        self._position += frame.samples
        self._container.mux(self._stream.encode(frame))

    def mark_chapters(self, chapters: Sequence[tuple[str, int]]) -> None:
        """Mark each title at its first sample, once all is written. Only M4B and M4A keep marks."""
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
        """Write what the encoder still holds."""
        self._container.mux(self._stream.encode(None))


@dataclass(frozen=True)
class AudioTarget:
    """A file to write, and what it gets besides its sound. Its ending picks the format."""

    path: Path
    bit_rate: int | None = None  # in bit/s; None is the format's default
    tags: Mapping[str, str] = field(default_factory=dict)
    cover: bytes = field(default=b"", repr=False)

    @property
    def ending(self) -> str:
        return self.path.suffix[1:].lower()

    @contextmanager
    def open(self, file: BinaryIO, rate: int, content_id: str) -> Iterator[AudioFile]:
        """Begin the content in `file`, with tags that say that the speech is synthetic."""
        chosen = _FORMATS[self.ending]
        tags = {name: text for name, text in self.tags.items() if text} | synthetic_tags(content_id)
        if chosen.muxer == "mp4":  # its own key for the label would hide the title and the cover
            tags["comment"] += f" AIGC: {tags['AIGC']}"
        with open_container(file, chosen.muxer, chosen.options) as container:
            container.metadata.update(tags)
            stream = container.add_stream(
                chosen.codec,
                _rate_for(chosen, rate, self.bit_rate),
                dict(_CODEC_OPTIONS.get(chosen.codec, {})),
                layout="mono",
                bit_rate=self.bit_rate or chosen.bit_rate,
            )
            if self.cover and chosen.has_cover:
                _attach(container, self.cover)
            yield AudioFile(container, stream, rate)
        if self.ending == "wav":
            mark_wav(file, content_id)

    def check(self, rate: int) -> None:
        """Write a moment of silence to nowhere, so that a missing codec shows before any work."""
        try:
            with self.open(io.BytesIO(), rate, "") as audio:
                audio.write(np.zeros(rate // 10, np.float32))
                audio.finish()
        except (ValueError, av.FFmpegError) as error:
            raise ConfigurationError(f"This PyAV cannot write {self.ending}: {error}") from error


def open_container(file: BinaryIO, muxer: str, options: Mapping[str, str]) -> OutputContainer:
    """Let FFmpeg write a file. It opens a real one itself, so that a full disk is an OSError."""
    target = str(Path(file.name).absolute()) if hasattr(file, "name") else file
    return av.open(target, "w", muxer, container_options=dict(options))


def filtered(
    frames: Iterable[av.AudioFrame], filters: Mapping[str, str], **source: Any
) -> Iterator[Samples]:
    """Pass frames through FFmpeg's `filters`, in order. `source` describes the frames' format."""
    graph = av.filter.Graph()
    nodes = [graph.add(name, arguments) for name, arguments in filters.items()]
    graph.link_nodes(graph.add_abuffer(**source), *nodes, graph.add("abuffersink")).configure()
    for frame in chain(frames, [None]):
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield np.asarray(graph.pull().to_ndarray(), np.float32)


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


def _rate_for(chosen: _Format, rate: int, bit_rate: int | None) -> int:
    """Return a sample rate that carries the bit rate, which MP3 and AAC would silently lower."""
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
