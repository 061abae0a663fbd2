"""Writes a film with a dub over its lowered sound. The picture is copied, and not encoded again."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.audio.output.codecs import Resampler
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.files import open_atomically
from cosyvoice_vllm.narration.audio_files import Labels, open_container

_FORMATS = {  # the muxer and the sound's codec
    "mp4": ("mp4", "aac"),
    "mov": ("mov", "aac"),
    "mkv": ("matroska", "aac"),
    "webm": ("webm", "libopus"),
}
_RATE = 48000
_BIT_RATE = 192000
_CENTRE = np.float32(0.5**0.5)  # in both channels, so the dub keeps its loudness


@dataclass(frozen=True)
class Film:
    path: Path
    volume: float  # a factor on its own sound


class VideoFile:
    """Takes the dub's samples, and writes the film as far as they reach."""

    def __init__(
        self,
        output: OutputContainer,
        inputs: ExitStack,
        film: Film,
        rate: int,
        codec: str,
        bit_rate: int,
    ) -> None:
        self._output = output
        self._volume = np.float32(film.volume)
        self._resampler = Resampler(rate, _RATE)
        # The film is opened twice, so that neither stream is held while the other catches up.
        source = inputs.enter_context(_open_film(film.path))
        streams = [s for s in source.streams.video if Disposition.attached_pic not in s.disposition]
        if not streams:
            raise InvalidRequestError(f"{film.path} has no picture.")
        self._origin = Fraction(source.start_time or 0, av.time_base)
        self._packets = (packet for packet in source.demux(streams[0]) if packet.size)
        self._picture = output.add_stream_from_template(streams[0], opaque=True)
        self._picture_seconds = 0.0  # written so far
        self._sound = cast(av.AudioStream, output.add_stream(codec, _RATE, layout="stereo"))
        self._sound.bit_rate = bit_rate
        self._original = _sound_of(inputs.enter_context(_open_film(film.path)), self._origin)
        self._held = np.zeros((2, 0), np.float32)  # of the original, not yet written
        self._position = 0

    def write(self, samples: Samples) -> None:
        dub = self._resampler.push(samples)
        for start in range(0, len(dub), _RATE):
            self._mix(dub[start : start + _RATE])

    def finish(self) -> None:
        """Write what is left of the film after the dub's end."""
        self._mix(self._resampler.finish())
        while num_left := self._fill(_RATE):
            self._mix(np.zeros(num_left, np.float32))
        self._output.mux(self._sound.encode(None))
        self._copy_picture(np.inf)

    def _mix(self, dub: Samples) -> None:
        if not len(dub):
            return
        count = self._fill(len(dub))
        mixed = np.tile(dub * _CENTRE, (2, 1))
        mixed[:, :count] += self._held[:, :count] * self._volume
        self._held = self._held[:, count:]
        frame = av.AudioFrame.from_ndarray(mixed.clip(-1, 1), "fltp", "stereo")
        frame.sample_rate = _RATE
        frame.pts = self._position
        self._position += len(dub)
        self._copy_picture(self._position / _RATE)
        self._output.mux(self._sound.encode(frame))

    def _fill(self, wanted: int) -> int:
        """Decode up to this many samples of the original, and return how many there are."""
        while self._held.shape[1] < wanted and (more := next(self._original, None)) is not None:
            self._held = np.concatenate([self._held, more], axis=1)
        return min(wanted, self._held.shape[1])

    def _copy_picture(self, seconds: float) -> None:
        while self._picture_seconds < seconds and (packet := next(self._packets, None)) is not None:
            shift = round(self._origin / packet.time_base)
            if packet.pts is not None:
                packet.pts -= shift
            if packet.dts is not None:
                packet.dts -= shift
                self._picture_seconds = float(packet.dts * packet.time_base)
            packet.stream = self._picture
            self._output.mux(packet)


@contextmanager
def open_video(path: Path, rate: int, labels: Labels, film: Film) -> Iterator[VideoFile]:
    """Open a video whose ending picks the container. The file appears whole or not at all."""
    ending = path.suffix[1:].lower()
    with open_atomically(path) as file, _open(file, ending, rate, labels, film) as video:
        yield video
        video.finish()


def check_film(film: Film, ending: str, rate: int, labels: Labels) -> None:
    """Write the film's first moment to nowhere, so that a bad film shows before any work."""
    with _open(io.BytesIO(), ending, rate, labels, film) as video:
        video.write(np.zeros(rate // 2, np.float32))


@contextmanager
def _open(
    file: BinaryIO, ending: str, rate: int, labels: Labels, film: Film
) -> Iterator[VideoFile]:
    muxer, codec = _FORMATS[ending]
    options = {"movflags": "use_metadata_tags"} if ending in ("mp4", "mov") else {}
    try:
        with ExitStack() as inputs, open_container(file, muxer, options) as output:
            output.metadata.update(labels.all_tags)
            yield VideoFile(output, inputs, film, rate, codec, labels.bit_rate or _BIT_RATE)
    except InvalidRequestError:
        raise
    except (av.FFmpegError, ValueError) as error:
        if isinstance(error, OSError):
            raise
        raise InvalidRequestError(
            f"{film.path} cannot be copied into .{ending}: {error}. If it plays, try -o with its "
            "own ending, or with .mkv."
        ) from error


def _open_film(path: Path) -> InputContainer:
    """A playlist could name addresses, so FFmpeg may open only files."""
    options = {"protocol_whitelist": "file"}
    return av.open(str(path.resolve()), container_options=options, metadata_errors="replace")


def _sound_of(source: InputContainer, origin: Fraction) -> Iterator[Samples]:
    """Yield the first sound track as stereo, with silence where it starts late or has a gap."""
    if not source.streams.audio:
        return
    stream = source.streams.audio[0]
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_abuffer(template=stream),
        graph.add("asetpts", f"PTS-({float(origin):f})/TB"),
        graph.add("aresample", f"{_RATE}:async=1:first_pts=0:rematrix_maxval=1"),
        graph.add("aformat", "sample_fmts=fltp:channel_layouts=stereo"),
        graph.add("abuffersink"),
    ).configure()
    for frame in chain(source.decode(stream), [None]):
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield np.asarray(graph.pull().to_ndarray(), np.float32)
