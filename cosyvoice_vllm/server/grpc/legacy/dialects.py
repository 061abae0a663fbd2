"""Tells the two dialects apart, and turns either into options."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.compat.clips import PROMPT_RATE, clip_of_samples
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.proto.legacy_pb2 import AsyncRequest, UpstreamRequest

_M = TypeVar("_M", bound=Message)

_MODES = {
    "sft": Mode.SPEAKER,
    "zero_shot": Mode.ZERO_SHOT,
    "cross_lingual": Mode.CROSS_LINGUAL,
    "instruct": Mode.INSTRUCT,
    "named": Mode.AUTO,
    "named_instruct": Mode.INSTRUCT,
}
_SAMPLE_FORMATS = {"": Encoding.PCM_F32, "pcm": Encoding.PCM_S16}
_FILE_FORMATS = {"wav": Encoding.WAV, "mp3": Encoding.MP3}


@dataclass(frozen=True)
class LegacyRequest:
    """A request of either dialect, in the engine's terms."""

    options: Options
    text: str
    format: str = ""

    @property
    def file_encoding(self) -> Encoding | None:
        """The file format, if each segment is to be sent as a file of its own."""
        return _FILE_FORMATS.get(self.format)


def parse(kind: type[_M], data: bytes) -> _M:
    """Parse a message, or raise InvalidRequestError."""
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise InvalidRequestError("The request cannot be decoded.") from error


def read_either(data: bytes) -> LegacyRequest:
    """Read a request of either dialect.

    async_cosyvoice's has one of the fields 6 to 11, and CosyVoice's only 1 to 4. The order
    matters: many requests of the first kind also decode as the second.
    """
    with suppress(DecodeError):
        if (request := AsyncRequest.FromString(data)).WhichOneof("mode"):
            return read_async(request)
    upstream = parse(UpstreamRequest, data)
    if mode := upstream.WhichOneof("mode"):
        payload = getattr(upstream, mode)
        upstream.ClearField("mode")
        if not upstream.ByteSize():
            options = _options(mode, payload, Encoding.PCM_S16, streaming=False)
            return LegacyRequest(options, payload.text)
    raise InvalidRequestError(
        "The request sets no mode, or is neither CosyVoice's nor async_cosyvoice's."
    )


def read_async(request: AsyncRequest) -> LegacyRequest:
    """Read a request of async_cosyvoice's dialect."""
    if not (mode := request.WhichOneof("mode")):
        raise InvalidRequestError("The first request must set a mode.")
    if request.format not in (*_SAMPLE_FORMATS, *_FILE_FORMATS):
        raise InvalidRequestError(
            f"format must be empty, pcm, wav or mp3, not {request.format[:20]!r}."
        )
    if request.streaming and request.format in _FILE_FORMATS:
        raise InvalidRequestError("With stream set, format must be empty or pcm.")
    options = _options(
        mode,
        getattr(request, mode),
        Encoding.PCM_F32,
        normalize=request.normalize,
        streaming=request.streaming,
        speed=request.speed or 1.0,
        encoding=_SAMPLE_FORMATS.get(request.format, Encoding.PCM_F32),
    )
    return LegacyRequest(options, request.text, request.format)


def _options(mode: str, payload: Message, clip_encoding: Encoding, **others: Any) -> Options:
    if (clip := getattr(payload, "clip", None)) is not None:
        clip = clip_of_samples(from_pcm(clip, clip_encoding), PROMPT_RATE)
    return Options(
        mode=_MODES[mode],
        voice=getattr(payload, "voice", None),
        reference_audio=clip,
        reference_text=getattr(payload, "transcript", ""),
        instruction=getattr(payload, "instruction", ""),
        **others,
    )
