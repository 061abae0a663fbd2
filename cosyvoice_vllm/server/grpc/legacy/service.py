"""The service cosyvoice.CosyVoice, which both dialects call."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import closing

import grpc

from cosyvoice_vllm.audio import Encoder, complete_file, default_rate, from_pcm
from cosyvoice_vllm.compat.clips import clip_of_samples
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.core.events import AudioChunk, Segment
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.proto.legacy_pb2 import (
    AsyncRequest,
    AudioResponse,
    RegisterRequest,
    RegisterResponse,
)
from cosyvoice_vllm.server.grpc.legacy.dialects import LegacyRequest, parse, read_async, read_either
from cosyvoice_vllm.server.grpc.service import Rpc
from cosyvoice_vllm.server.intake import Intake, Reservation
from cosyvoice_vllm.server.model_slot import ModelSlot
from cosyvoice_vllm.server.rate_limits import MessageThrottle
from cosyvoice_vllm.voices import VoiceLibrary

_log = logging.getLogger(__name__)


def make_handler(slot: ModelSlot, intake: Intake) -> grpc.GenericRpcHandler:
    """Return the service. Its methods take bytes, since one path carries two kinds of message."""

    async def inference(data: bytes, rpc: Rpc) -> None:
        engine = await slot
        request = await intake.parse(len(data), lambda: read_either(data))
        utterance = engine.speak(request.options, request.text, caller=rpc.identify())
        await _send(utterance, request, rpc, intake)

    async def stream_inference(messages: AsyncIterator[bytes], rpc: Rpc) -> None:
        engine = await slot
        first = await anext(messages, None)
        if first is None:
            return
        # async_cosyvoice drops the first message's text too.
        request = await intake.parse(len(first), lambda: read_async(parse(AsyncRequest, first)))
        utterance = engine.speak(request.options, caller=rpc.identify())
        feeder = asyncio.create_task(utterance.feed(_texts(messages)))
        try:
            await _send(utterance, request, rpc, intake)
        finally:
            feeder.cancel()

    async def register(data: bytes, rpc: Rpc) -> bytes:
        voices = (await slot).voices.seen_by(rpc.identify())
        try:
            name = await intake.make_voices(lambda: _register(voices, data))
            response = RegisterResponse(status=RegisterResponse.STATUS_OK, voice=name)
        except CosyVoiceError as error:  # its clients look for a failure in the body
            _log.warning("RegisterSpk failed: %s", error)
            response = RegisterResponse(status=RegisterResponse.STATUS_FAILED)
        return response.SerializeToString()

    return grpc.method_handlers_generic_handler(
        "cosyvoice.CosyVoice",
        {
            "Inference": grpc.unary_stream_rpc_method_handler(inference),
            "StreamInference": grpc.stream_stream_rpc_method_handler(stream_inference),
            "RegisterSpk": grpc.unary_unary_rpc_method_handler(register),
        },
    )


async def _texts(messages: AsyncIterator[bytes]) -> AsyncIterator[str]:
    throttle = MessageThrottle()
    async for data in messages:
        yield parse(AsyncRequest, data).text
        await throttle.wait()


def _register(voices: VoiceLibrary, data: bytes) -> str:
    request = parse(RegisterRequest, data)
    clip = clip_of_samples(from_pcm(request.clip, Encoding.PCM_F32), request.sample_rate)
    return voices.add(request.voice, clip, request.transcript, replace=True).name


async def _send(utterance: Utterance, request: LegacyRequest, rpc: Rpc, intake: Intake) -> None:
    try:
        with closing(intake.reserve()) as reservation:
            async for audio in _audio(utterance, request.file_encoding, reservation):
                response = AudioResponse(audio=audio, format=request.format)
                await rpc.write(response.SerializeToString())
    finally:
        utterance.cancel()


async def _audio(
    utterance: Utterance, file_encoding: Encoding | None, reservation: Reservation
) -> AsyncIterator[bytes]:
    """Yield the samples as they come or, with `file_encoding`, one file for each segment."""
    held: list[AudioChunk] = []
    async for event in utterance:
        if isinstance(event, AudioChunk):
            if file_encoding is None:
                yield event.data
            else:
                reservation.add_reply(len(event.data))
                held.append(event)
        elif isinstance(event, Segment) and file_encoding and held:
            yield await asyncio.to_thread(_file, held, file_encoding)
            held = []
            reservation.close()


def _file(chunks: list[AudioChunk], encoding: Encoding) -> bytes:
    rate = chunks[0].sample_rate
    encoder = Encoder(encoding, rate, default_rate(encoding, rate))
    data = b"".join(encoder.encode(from_pcm(chunk.data, chunk.encoding)) for chunk in chunks)
    return complete_file(data + encoder.finish(), encoding, encoder.num_samples)
