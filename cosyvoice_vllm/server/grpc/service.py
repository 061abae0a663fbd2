"""The methods of cosyvoice_vllm.v1.TextToSpeech."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import aclosing
from functools import partial

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.voice_info import VoiceInfo
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.proto import tts_pb2, tts_pb2_grpc
from cosyvoice_vllm.proto.records import from_rollout, to_fields, to_options, to_response
from cosyvoice_vllm.server.grpc.calls import Context, serving
from cosyvoice_vllm.server.grpc.conversation import respond
from cosyvoice_vllm.server.intake import Intake

MAX_DECODE_TOKENS = 250_000  # they are checked one by one, on the loop that all calls share


class TextToSpeech(tts_pb2_grpc.TextToSpeechServicer):
    def __init__(self, engine: Awaitable[Engine], intake: Intake | None = None) -> None:
        """`engine` is done once the model has loaded."""
        self._engine = engine
        self._intake = intake or Intake()

    async def Synthesize(
        self, requests: AsyncIterator[tts_pb2.SynthesizeRequest], context: Context
    ) -> None:
        async with (
            serving(self._engine, context) as engine,
            aclosing(respond(engine, requests, self._intake)) as replies,
        ):
            async for response in replies:
                await context.write(response)

    async def SynthesizeText(
        self, request: tts_pb2.SynthesizeTextRequest, context: Context
    ) -> None:
        async with serving(self._engine, context) as engine:
            await _send(engine.speak(to_options(request.options), request.text), context)

    async def DecodeTokens(self, request: tts_pb2.DecodeTokensRequest, context: Context) -> None:
        async with serving(self._engine, context) as engine:
            options = to_options(request.options)
            segments = await self._intake.parse(request.ByteSize(), lambda: _segments(request))
            await _send(engine.decode(options, segments), context)

    async def ConvertVoice(self, request: tts_pb2.ConvertVoiceRequest, context: Context) -> None:
        async with serving(self._engine, context) as engine:
            await _send(engine.convert(to_options(request.options), request.recording), context)

    async def SampleTokens(
        self, request: tts_pb2.SampleTokensRequest, context: Context
    ) -> tts_pb2.Rollout:
        async with serving(self._engine, context) as engine:
            n = request.n if request.HasField("n") else 1
            work = engine.training.rollout(to_options(request.options), request.text, n)
            return from_rollout(await asyncio.wrap_future(work))

    async def ScoreTokens(
        self, request: tts_pb2.ScoreTokensRequest, context: Context
    ) -> tts_pb2.Rollout:
        async with serving(self._engine, context) as engine:
            sequences = [sequence.tokens for sequence in request.sequences]
            work = engine.training.score(to_options(request.options), request.text, sequences)
            return from_rollout(await asyncio.wrap_future(work))

    async def GetFingerprint(
        self, request: tts_pb2.SynthesizeTextRequest, context: Context
    ) -> tts_pb2.Fingerprint:
        async with serving(self._engine, context) as engine:
            work = engine.fingerprint(to_options(request.options), request.text)
            return tts_pb2.Fingerprint(digest=await asyncio.wrap_future(work))

    async def ListVoices(
        self, request: tts_pb2.ListVoicesRequest, context: Context
    ) -> tts_pb2.ListVoicesResponse:
        async with serving(self._engine, context) as engine:
            return _listing(await asyncio.to_thread(engine.voices.list))

    async def AddVoice(
        self, request: tts_pb2.AddVoiceRequest, context: Context
    ) -> tts_pb2.VoiceInfo:
        async with serving(self._engine, context) as engine:
            arguments = request.name, request.clip, request.transcript
            add = partial(engine.voices.add, *arguments, replace=request.replace)
            info = await self._intake.make_voices(add)
            return tts_pb2.VoiceInfo(**to_fields(info))

    async def RemoveVoice(
        self, request: tts_pb2.RemoveVoiceRequest, context: Context
    ) -> tts_pb2.RemoveVoiceResponse:
        async with serving(self._engine, context) as engine:
            await asyncio.to_thread(engine.voices.remove, request.name)
            return tts_pb2.RemoveVoiceResponse()

    async def ImportVoices(
        self, request: tts_pb2.ImportVoicesRequest, context: Context
    ) -> tts_pb2.ListVoicesResponse:
        async with serving(self._engine, context) as engine:
            add = partial(engine.voices.import_spk2info, request.spk2info, replace=request.replace)
            return _listing(await self._intake.make_voices(add))

    async def GetInfo(
        self, request: tts_pb2.GetInfoRequest, context: Context
    ) -> tts_pb2.EngineInfo:
        async with serving(self._engine, context) as engine:
            return tts_pb2.EngineInfo(**to_fields(await asyncio.to_thread(engine.info)))


def _segments(request: tts_pb2.DecodeTokensRequest) -> list[Sequence[int]]:
    segments = request.segments
    if (
        len(segments) > MAX_DECODE_TOKENS
        or sum(len(s.tokens) for s in segments) > MAX_DECODE_TOKENS
    ):
        raise InvalidRequestError(f"One call may decode at most {MAX_DECODE_TOKENS:,} tokens.")
    return [segment.tokens for segment in segments]


async def _send(utterance: Utterance, context: Context) -> None:
    try:
        async for event in utterance:
            await context.write(to_response(event))
    finally:
        utterance.cancel()


def _listing(voices: Iterable[VoiceInfo]) -> tts_pb2.ListVoicesResponse:
    return tts_pb2.ListVoicesResponse(voices=[to_fields(voice) for voice in voices])
