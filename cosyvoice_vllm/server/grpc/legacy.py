"""Implements the service cosyvoice.CosyVoice, in CosyVoice's and async_cosyvoice's dialects."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from cosyvoice_vllm.audio import Encoder, complete_file, default_rate, from_pcm
from cosyvoice_vllm.compat.clips import PROMPT_RATE, clip_of_samples
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError
from cosyvoice_vllm.core.events import AudioChunk, Segment
from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.proto import legacy_pb2 as pb
from cosyvoice_vllm.server.grpc.messages import read_message
from cosyvoice_vllm.server.grpc.service import Rpc
from cosyvoice_vllm.server.rate_limits import MessageThrottle
from cosyvoice_vllm.voices import VoiceLibrary

_log = logging.getLogger(__name__)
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


def read_either(data: bytes) -> LegacyRequest:
    """Read a request of either dialect.

    async_cosyvoice's has one of the fields 6 to 11, and CosyVoice's only 1 to 4. The order
    matters: many requests of the first kind also decode as the second.
    """
    with suppress(DecodeError):
        if (request := pb.AsyncRequest.FromString(data)).WhichOneof("mode"):
            return read_async(request)
    upstream = pb.UpstreamRequest.FromString(data)
    if mode := upstream.WhichOneof("mode"):
        payload = getattr(upstream, mode)
        upstream.ClearField("mode")
        if not upstream.ByteSize():
            options = _options(mode, payload, Encoding.PCM_S16, streaming=False)
            return LegacyRequest(options, payload.text)
    raise InvalidRequestError(
        "The request sets no mode, or is neither CosyVoice's nor async_cosyvoice's."
    )


def read_async(request: pb.AsyncRequest) -> LegacyRequest:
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


async def _inference(request: LegacyRequest, rpc: Rpc) -> None:
    await _send(rpc.engine.speak(request.options, request.text, caller=rpc.caller), request, rpc)


async def _stream_inference(messages: AsyncIterator[pb.AsyncRequest], rpc: Rpc) -> None:
    first = await anext(messages, None)
    if first is None:
        return
    # async_cosyvoice drops the first message's text too.
    request = await rpc.intake.parse(first.ByteSize(), lambda: read_async(first))
    utterance = rpc.engine.speak(request.options, caller=rpc.caller)
    feeder = asyncio.create_task(utterance.feed(_texts(messages)))
    try:
        await _send(utterance, request, rpc)
    finally:
        feeder.cancel()


async def _texts(messages: AsyncIterator[pb.AsyncRequest]) -> AsyncIterator[str]:
    throttle = MessageThrottle()
    async for message in messages:
        yield message.text
        await throttle.wait()


async def _register(data: bytes, rpc: Rpc) -> bytes:
    voices = rpc.voices
    try:
        name = await rpc.intake.make_voices(lambda: _add_voice(voices, data))
        response = pb.RegisterResponse(status=pb.RegisterResponse.STATUS_OK, voice=name)
    except CosyVoiceError as error:  # its clients look for a failure in the body
        _log.warning("RegisterSpk failed: %s", error)
        response = pb.RegisterResponse(status=pb.RegisterResponse.STATUS_FAILED)
    return response.SerializeToString()


def _add_voice(voices: VoiceLibrary, data: bytes) -> str:
    request = read_message(data, None, pb.RegisterRequest.FromString)
    clip = clip_of_samples(from_pcm(request.clip, Encoding.PCM_F32), request.sample_rate)
    return voices.add(request.voice, clip, request.transcript, replace=True).name


async def _send(utterance: Utterance, request: LegacyRequest, rpc: Rpc) -> None:
    """Write the samples as they come or, in a file format, one file for each segment."""

    async def write(audio: bytes) -> None:
        await rpc.write(pb.AudioResponse(audio=audio, format=request.format).SerializeToString())

    held: list[AudioChunk] = []
    reservation = rpc.intake.reserve()
    try:
        async for event in utterance:
            if isinstance(event, AudioChunk) and request.format in _SAMPLE_FORMATS:
                await write(event.data)
            elif isinstance(event, AudioChunk):
                reservation.add_reply(len(event.data))
                held.append(event)
            elif isinstance(event, Segment) and held:
                await write(await asyncio.to_thread(_file, held, _FILE_FORMATS[request.format]))
                held = []
                reservation.close()
    finally:
        reservation.close()
        utterance.cancel()


def _file(chunks: list[AudioChunk], encoding: Encoding) -> bytes:
    rate = chunks[0].sample_rate
    encoder = Encoder(encoding, rate, default_rate(encoding, rate))
    data = b"".join(encoder.encode(from_pcm(chunk.data, chunk.encoding)) for chunk in chunks)
    return complete_file(data + encoder.finish(), encoding, encoder.num_samples)


HANDLER = grpc.method_handlers_generic_handler(
    "cosyvoice.CosyVoice",
    {
        "Inference": grpc.unary_stream_rpc_method_handler(_inference, read_either),
        "StreamInference": grpc.stream_stream_rpc_method_handler(
            _stream_inference, pb.AsyncRequest.FromString
        ),
        "RegisterSpk": grpc.unary_unary_rpc_method_handler(_register),
    },
)
