"""Decodes an untrusted audio file with FFmpeg, within fixed bounds."""

import io
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from cosyvoice_vllm.audio.clips.truncation import is_truncated
from cosyvoice_vllm.audio.pcm import MAX_RATE, MIN_RATE
from cosyvoice_vllm.core.errors import InvalidRequestError

_CODEC_PADDING_SECONDS = 0.25
_MAX_STRAY_PACKETS = 3
_OPEN_OPTIONS = {
    # Other demuxers, such as playlists, would open the paths and URLs that a file names.
    "format_whitelist": "wav,flac,mp3,ogg,mov,matroska,aac,amr,aiff,caf,asf",
    "protocol_whitelist": "none",
    # Opening a file would otherwise decode a frame of each stream, pictures of any size too.
    "codec_whitelist": "none",
}
_TRUNCATED = "the clip is truncated: the file ends before its audio does"

_Decoded = tuple[NDArray[np.float64], int, list[str]]


def decode(data: bytes, max_seconds: float, spare_seconds: float) -> _Decoded:
    """The first audio stream as [samples, channels], its rate, and warnings.

    More than two channels come as their mean, which bounds the memory.
    """
    if is_truncated(data):
        raise InvalidRequestError(_TRUNCATED)
    try:
        container = av.open(
            io.BytesIO(data), "r", container_options=_OPEN_OPTIONS, metadata_errors="ignore"
        )
    except (av.FFmpegError, ValueError, OverflowError) as error:
        raise InvalidRequestError(
            "the clip is not a readable WAV, FLAC, MP3, Ogg, M4A, WebM, AAC, AMR, AIFF, CAF "
            "or WMA file"
        ) from error
    with container:
        try:
            return _decode_stream(container, max_seconds, spare_seconds)
        except InvalidRequestError:
            raise
        except (av.FFmpegError, ValueError, OverflowError, IndexError) as error:
            raise InvalidRequestError(
                "the clip is damaged or truncated: its audio cannot be decoded"
            ) from error


def _decode_stream(container: InputContainer, max_seconds: float, spare_seconds: float) -> _Decoded:
    if not container.streams.audio:
        raise InvalidRequestError("the clip has no audio track")
    stream = container.streams.audio[0]
    if stream.codec_context is None:
        raise InvalidRequestError("the clip's audio is in a codec that cannot be decoded")
    # A lossy codec pads its input, which must not put a clip of legal length over the limit.
    slack = 0 if stream.codec_context.codec.lossless else _CODEC_PADDING_SECONDS
    to_float = av.AudioResampler("dbl")
    parts = []
    stray: list[int] = []
    rate = length = 0
    for frame in _frames(container, stream, stray):
        rate = frame.sample_rate
        if not MIN_RATE <= rate <= MAX_RATE:
            raise InvalidRequestError(
                f"the clip's sample rate is {rate} Hz; it must be from {MIN_RATE} to {MAX_RATE} Hz"
            )
        length += frame.samples
        if length > (max_seconds + spare_seconds + slack) * rate:
            raise InvalidRequestError(f"the clip is longer than the limit of {max_seconds:g} s")
        for packed in to_float.resample(frame):
            part = packed.to_ndarray().reshape(packed.samples, -1)
            with np.errstate(invalid="ignore", over="ignore"):  # the caller refuses NaN
                parts.append(part if part.shape[1] <= 2 else part.mean(axis=1, keepdims=True))
    if not parts:
        raise InvalidRequestError("the clip holds no audio")
    # FLAC states its length in samples, so only decoding shows what is missing.
    if container.format.name == "flac" and length < (stream.duration or 0):
        raise InvalidRequestError(_TRUNCATED)
    warnings = [f"{sum(stray)} bytes of the clip are not audio and were skipped"] if stray else []
    return np.concatenate(parts)[: int((max_seconds + spare_seconds) * rate)], rate, warnings


def _frames(
    container: InputContainer, stream: av.AudioStream, stray: list[int]
) -> Iterator[av.AudioFrame]:
    """Yield the decoded frames, and note in `stray` the size of each packet passed over.

    Where a format marks no end, tags and padding that editors add reach its decoder.
    """
    for packet in container.demux(stream):
        try:
            yield from stream.decode(packet)
        except av.InvalidDataError:
            if container.format.name not in ("mp3", "aac") or len(stray) == _MAX_STRAY_PACKETS:
                raise
            stray.append(packet.size)
