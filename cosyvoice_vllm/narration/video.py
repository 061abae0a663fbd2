"""Writes a film with a dub over its lowered sound. The picture is copied, and not encoded again."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.audio.output.codecs import Resampler
from cosyvoice_vllm.audio.output.marking import synthetic_tags
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.audio_files import AudioFile, AudioTarget, filtered, open_container

_FORMATS = {  # the muxer and the sound's codec
    "mp4": ("mp4", "aac"),
    "mov": ("mov", "aac"),
    "mkv": ("matroska", "aac"),
    "webm": ("webm", "libopus"),
}
_RATE = 48000
_BIT_RATE = 192000
_CENTRE = np.float32(0.5**0.5)  # in both channels, so the dub keeps its loudness


@dataclass(frozen=True, kw_only=True)
class VideoTarget(AudioTarget):
    """A copy of a film to write, with the dub. Its ending picks the container."""

    film: Path
    volume: float  # a factor on the film's own sound

    @contextmanager
    def open(self, file: BinaryIO, rate: int, content_id: str) -> Iterator[AudioFile]:
        muxer = _FORMATS[self.ending][0]
        options = {"movflags": "use_metadata_tags"} if muxer in ("mp4", "mov") else {}
        try:
            # The film is opened twice, so that neither stream is held while the other catches up.
            with (
                _open_film(self.film) as picture,
                _open_film(self.film) as sound,
                open_container(file, muxer, options) as output,
            ):
                output.metadata.update(synthetic_tags(content_id))
                yield _VideoFile(self, output, picture, sound, rate)
        except (InvalidRequestError, OSError):
            raise
        except (av.FFmpegError, ValueError) as error:
            raise InvalidRequestError(
                f"{self.film} cannot be copied into .{self.ending}: {error}. If it plays, try -o "
                "with its own ending, or with .mkv."
            ) from error

    def check(self, rate: int) -> None:
        """Write the film's first moment to nowhere, so that a bad film shows before any work."""
        with self.open(io.BytesIO(), rate, "") as video:
            video.write(np.zeros(rate // 2, np.float32))


class _VideoFile(AudioFile):
    """Takes the dub's samples, and writes the film as far as they reach."""

    def __init__(
        self,
        target: VideoTarget,
        output: OutputContainer,
        source: InputContainer,
        sound_source: InputContainer,
        rate: int,
    ) -> None:
        streams = [s for s in source.streams.video if Disposition.attached_pic not in s.disposition]
        if not streams:
            raise InvalidRequestError(f"{target.film} has no picture.")
        self._origin = Fraction(source.start_time or 0, av.time_base)
        self._packets = (packet for packet in source.demux(streams[0]) if packet.size)
        self._picture = output.add_stream_from_template(streams[0], opaque=True)
        self._picture_seconds = 0.0  # written so far
        codec = _FORMATS[target.ending][1]
        bit_rate = target.bit_rate or _BIT_RATE
        stream = output.add_stream(codec, _RATE, layout="stereo", bit_rate=bit_rate)
        super().__init__(output, stream, _RATE)
        self._resampler = Resampler(rate, _RATE)
        self._volume = np.float32(target.volume)
        self._original = _sound_of(sound_source, self._origin)
        self._held = np.zeros((2, 0), np.float32)  # of the original, not yet written

    def write(self, samples: Samples) -> None:
        dub = self._resampler.push(samples)
        for start in range(0, len(dub), _RATE):
            self._mix(dub[start : start + _RATE])

    def finish(self) -> None:
        """Write what is left of the film after the dub's end."""
        self._mix(self._resampler.finish())
        while num_left := self._fill(_RATE):
            self._mix(np.zeros(num_left, np.float32))
        super().finish()
        self._copy_picture(np.inf)

    def _mix(self, dub: Samples) -> None:
        if not len(dub):
            return
        count = self._fill(len(dub))
        mixed = np.tile(dub * _CENTRE, (2, 1))
        mixed[:, :count] += self._held[:, :count] * self._volume
        self._held = self._held[:, count:]
        self._copy_picture((self._position + len(dub)) / _RATE)
        self._encode(av.AudioFrame.from_ndarray(mixed.clip(-1, 1), "fltp", "stereo"))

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
            self._container.mux(packet)


def _open_film(path: Path) -> InputContainer:
    """Open a film. FFmpeg may open only files, since a playlist could name addresses."""
    options = {"protocol_whitelist": "file"}
    return av.open(str(path.resolve()), container_options=options, metadata_errors="replace")


def _sound_of(source: InputContainer, origin: Fraction) -> Iterator[Samples]:
    """Yield the first sound track as stereo, with silence where it starts late or has a gap."""
    filters = {
        "asetpts": f"PTS-({float(origin):f})/TB",
        "aresample": f"{_RATE}:async=1:first_pts=0:rematrix_maxval=1",
        "aformat": "sample_fmts=fltp:channel_layouts=stereo",
    }
    if tracks := source.streams.audio:
        yield from filtered(source.decode(tracks[0]), filters, template=tracks[0])
