"""The native gRPC services, TextToSpeech and Admin. protos/ has their messages."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.core.rollout import DEFAULT_WAIT_SECONDS
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.proto import tts_pb2 as pb
from cosyvoice_vllm.proto.records import from_rollout, to_fields, to_options, to_response
from cosyvoice_vllm.server.access import Identify
from cosyvoice_vllm.server.grpc.conversation import respond
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.model_slot import ModelSlot

SPEECH_SERVICE = pb.DESCRIPTOR.services_by_name["TextToSpeech"].full_name
ADMIN_SERVICE = pb.DESCRIPTOR.services_by_name["Admin"].full_name
MAX_DECODE_TOKENS = 250_000  # they are checked one by one, on the loop that all calls share


@dataclass(frozen=True)
class Rpc:
    """One gRPC call as its method sees it, on our own port or under Ray Serve.

    A method reports a failure by raising a CosyVoiceError.
    """

    identify: Identify
    write: Callable[[Any], Awaitable[None]]


class TextToSpeech:
    """The service cosyvoice_vllm.v1.TextToSpeech. Each call waits for the model to load."""

    def __init__(self, slot: ModelSlot, intake: Intake) -> None:
        self._slot = slot
        self._intake = intake

    async def Synthesize(self, requests: AsyncIterator[pb.SynthesizeRequest], rpc: Rpc) -> None:
        """Speak text as it arrives, for one utterance or a conversation of many."""
        engine = await self._slot
        async with aclosing(respond(engine, rpc.identify, requests, self._intake)) as responses:
            async for response in responses:
                await rpc.write(response)

    async def SynthesizeText(self, request: pb.SynthesizeTextRequest, rpc: Rpc) -> None:
        """Speak a whole text."""
        engine = await self._slot
        options = to_options(request.options)
        await _send(engine.speak(options, request.text, caller=rpc.identify()), rpc)

    async def DecodeTokens(self, request: pb.DecodeTokensRequest, rpc: Rpc) -> None:
        """Turn speech tokens into audio."""
        engine = await self._slot
        options = to_options(request.options)
        segments = await self._intake.parse(request.ByteSize(), lambda: _segments(request))
        await _send(engine.decode(options, segments, caller=rpc.identify()), rpc)

    async def ConvertVoice(self, request: pb.ConvertVoiceRequest, rpc: Rpc) -> None:
        """Say what a recording says, in another voice."""
        engine = await self._slot
        options = to_options(request.options)
        await _send(engine.convert(options, request.recording, caller=rpc.identify()), rpc)

    async def SampleTokens(self, request: pb.SampleTokensRequest, rpc: Rpc) -> pb.Rollout:
        """Draw sequences of speech tokens for a text, with their log-probabilities."""
        engine = await self._slot
        n = request.n if request.HasField("n") else 1
        options = to_options(request.options)
        work = engine.training.rollout(options, request.text, n, caller=rpc.identify())
        return from_rollout(await asyncio.wrap_future(work))

    async def ScoreTokens(self, request: pb.ScoreTokensRequest, rpc: Rpc) -> pb.Rollout:
        """Return the log-probabilities of given speech tokens."""
        engine = await self._slot
        sequences = [sequence.tokens for sequence in request.sequences]
        options = to_options(request.options)
        work = engine.training.score(options, request.text, sequences, caller=rpc.identify())
        return from_rollout(await asyncio.wrap_future(work))

    async def GetFingerprint(self, request: pb.SynthesizeTextRequest, rpc: Rpc) -> pb.Fingerprint:
        """Return a digest of everything that decides a request's speech."""
        engine = await self._slot
        work = engine.fingerprint(to_options(request.options), request.text, caller=rpc.identify())
        return pb.Fingerprint(digest=await asyncio.wrap_future(work))

    async def ListVoices(self, request: pb.ListVoicesRequest, rpc: Rpc) -> pb.ListVoicesResponse:
        """List the shared voices and the caller's own."""
        voices = (await self._slot).voices.seen_by(rpc.identify())
        return _listing(await asyncio.to_thread(voices.list))

    async def AddVoice(self, request: pb.AddVoiceRequest, rpc: Rpc) -> pb.VoiceInfo:
        """Store the voice in a clip."""
        voices = (await self._slot).voices.seen_by(rpc.identify())
        add = partial(
            voices.add, request.name, request.clip, request.transcript, replace=request.replace
        )
        return pb.VoiceInfo(**to_fields(await self._intake.make_voices(add)))

    async def RemoveVoice(self, request: pb.RemoveVoiceRequest, rpc: Rpc) -> pb.RemoveVoiceResponse:
        """Delete a stored voice."""
        voices = (await self._slot).voices.seen_by(rpc.identify())
        await asyncio.to_thread(voices.remove, request.name)
        return pb.RemoveVoiceResponse()

    async def ImportVoices(
        self, request: pb.ImportVoicesRequest, rpc: Rpc
    ) -> pb.ListVoicesResponse:
        """Store the voices of a spk2info.pt file."""
        voices = (await self._slot).voices.seen_by(rpc.identify())
        add = partial(voices.import_spk2info, request.spk2info, replace=request.replace)
        return _listing(await self._intake.make_voices(add))

    async def GetInfo(self, request: pb.GetInfoRequest, rpc: Rpc) -> pb.EngineInfo:
        """Describe the engine and its load."""
        engine = await self._slot
        return pb.EngineInfo(**to_fields(await asyncio.to_thread(engine.info)))


class Admin:
    """The service cosyvoice_vllm.v1.Admin. A change is completed even if its client hangs up."""

    def __init__(self, slot: ModelSlot) -> None:
        self._slot = slot

    async def LoadAdapter(self, request: pb.LoadAdapterRequest, rpc: Rpc) -> pb.LoadAdapterResponse:
        """Load a LoRA adapter from a path on the server."""
        training = (await self._slot).training
        await asyncio.to_thread(training.load_adapter, request.name, request.path)
        return pb.LoadAdapterResponse()

    async def UnloadAdapter(
        self, request: pb.UnloadAdapterRequest, rpc: Rpc
    ) -> pb.UnloadAdapterResponse:
        """Unload a LoRA adapter."""
        training = (await self._slot).training
        await asyncio.to_thread(training.unload_adapter, request.name)
        return pb.UnloadAdapterResponse()

    async def ListAdapters(
        self, request: pb.ListAdaptersRequest, rpc: Rpc
    ) -> pb.ListAdaptersResponse:
        """List the loaded adapters."""
        training = (await self._slot).training
        return pb.ListAdaptersResponse(names=training.adapters())

    async def LoadWeights(self, request: pb.LoadWeightsRequest, rpc: Rpc) -> pb.LoadWeightsResponse:
        """Replace the LM's weights from a path on the server."""
        training = (await self._slot).training
        wait = request.wait_seconds if request.HasField("wait_seconds") else DEFAULT_WAIT_SECONDS
        version = await asyncio.to_thread(training.load_weights, request.path, wait)
        return pb.LoadWeightsResponse(weights_version=version)


def _segments(request: pb.DecodeTokensRequest) -> list[Sequence[int]]:
    segments = request.segments
    if (
        len(segments) > MAX_DECODE_TOKENS
        or sum(len(s.tokens) for s in segments) > MAX_DECODE_TOKENS
    ):
        raise InvalidRequestError(f"One call may decode at most {MAX_DECODE_TOKENS:,} tokens.")
    return [segment.tokens for segment in segments]


async def _send(utterance: Utterance, rpc: Rpc) -> None:
    try:
        async for event in utterance:
            await rpc.write(to_response(event))
    finally:
        utterance.cancel()


def _listing(voices: Iterable[VoiceInfo]) -> pb.ListVoicesResponse:
    return pb.ListVoicesResponse(voices=[to_fields(voice) for voice in voices])
