"""Implements the native gRPC services, TextToSpeech and Admin. protos/ has their messages."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import Failed, LastEvent
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.core.rollout import DEFAULT_WAIT_SECONDS
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.proto import tts_pb2 as pb
from cosyvoice_vllm.proto.records import to_fields, to_options, to_response
from cosyvoice_vllm.server.conversation import Command, Signal, converse
from cosyvoice_vllm.server.session import Session

SPEECH_SERVICE = pb.DESCRIPTOR.services_by_name["TextToSpeech"].full_name
ADMIN_SERVICE = pb.DESCRIPTOR.services_by_name["Admin"].full_name
MAX_DECODE_TOKENS = 250_000  # they are checked one by one, on the loop that all calls share

Requests = AsyncIterator[pb.SynthesizeRequest]


@dataclass(frozen=True)
class Rpc(Session):
    """One gRPC call as its method sees it, on our own port or under Ray Serve.

    A method is called once the model has loaded, and reports a failure by raising a CosyVoiceError.
    """

    write: Callable[[Any], Awaitable[None]]


class TextToSpeech:
    """The service cosyvoice_vllm.v1.TextToSpeech."""

    async def Synthesize(self, requests: Requests, rpc: Rpc) -> None:
        """Speak text as it arrives, for one utterance or a conversation of many."""
        first = await anext(requests, None)
        if first is None or first.WhichOneof("message") not in ("options", "conversation"):
            raise InvalidRequestError("The first message must hold the options, or `conversation`.")
        is_single = first.HasField("options")
        first_id = first.utterance_id if is_single else ""
        commands = _of_one(first, requests) if is_single else _of_many(requests)
        async with aclosing(converse(rpc, commands, may_be_silent=not is_single)) as reports:
            async for utterance_id, event in reports:
                if is_single and isinstance(event, Failed):
                    raise event.error
                await rpc.write(to_response(event, utterance_id or first_id))
                if is_single and isinstance(event, LastEvent):
                    return

    async def SynthesizeText(self, request: pb.SynthesizeTextRequest, rpc: Rpc) -> None:
        """Speak a whole text."""
        options = to_options(request.options)
        await _send(rpc.engine.speak(options, request.text, caller=rpc.caller), rpc)

    async def DecodeTokens(self, request: pb.DecodeTokensRequest, rpc: Rpc) -> None:
        """Turn speech tokens into audio."""
        options = to_options(request.options)
        segments = await rpc.intake.parse(request.ByteSize(), lambda: _segments(request))
        await _send(rpc.engine.decode(options, segments, caller=rpc.caller), rpc)

    async def ConvertVoice(self, request: pb.ConvertVoiceRequest, rpc: Rpc) -> None:
        """Say what a recording says, in another voice."""
        options = to_options(request.options)
        await _send(rpc.engine.convert(options, request.recording, caller=rpc.caller), rpc)

    async def SampleTokens(self, request: pb.SampleTokensRequest, rpc: Rpc) -> pb.Rollout:
        """Draw sequences of speech tokens for a text, with their log-probabilities."""
        n = request.n if request.HasField("n") else 1
        options = to_options(request.options)
        work = rpc.engine.training.rollout(options, request.text, n, caller=rpc.caller)
        return pb.Rollout(**to_fields(await asyncio.wrap_future(work)))

    async def ScoreTokens(self, request: pb.ScoreTokensRequest, rpc: Rpc) -> pb.Rollout:
        """Return the log-probabilities of given speech tokens."""
        sequences = [sequence.tokens for sequence in request.sequences]
        options = to_options(request.options)
        work = rpc.engine.training.score(options, request.text, sequences, caller=rpc.caller)
        return pb.Rollout(**to_fields(await asyncio.wrap_future(work)))

    async def GetFingerprint(self, request: pb.SynthesizeTextRequest, rpc: Rpc) -> pb.Fingerprint:
        """Return a digest of everything that decides a request's speech."""
        work = rpc.engine.fingerprint(to_options(request.options), request.text, caller=rpc.caller)
        return pb.Fingerprint(digest=await asyncio.wrap_future(work))

    async def ListVoices(self, request: pb.ListVoicesRequest, rpc: Rpc) -> pb.ListVoicesResponse:
        """List the shared voices and the caller's own."""
        return _listing(await asyncio.to_thread(rpc.voices.list))

    async def AddVoice(self, request: pb.AddVoiceRequest, rpc: Rpc) -> pb.VoiceInfo:
        """Store the voice in a clip."""
        add = partial(
            rpc.voices.add, request.name, request.clip, request.transcript, replace=request.replace
        )
        return pb.VoiceInfo(**to_fields(await rpc.intake.make_voices(add)))

    async def RemoveVoice(self, request: pb.RemoveVoiceRequest, rpc: Rpc) -> pb.RemoveVoiceResponse:
        """Delete a stored voice."""
        await asyncio.to_thread(rpc.voices.remove, request.name)
        return pb.RemoveVoiceResponse()

    async def ImportVoices(
        self, request: pb.ImportVoicesRequest, rpc: Rpc
    ) -> pb.ListVoicesResponse:
        """Store the voices of a spk2info.pt file."""
        add = partial(rpc.voices.import_spk2info, request.spk2info, replace=request.replace)
        return _listing(await rpc.intake.make_voices(add))

    async def GetInfo(self, request: pb.GetInfoRequest, rpc: Rpc) -> pb.EngineInfo:
        """Describe the engine and its load."""
        return pb.EngineInfo(**to_fields(await asyncio.to_thread(rpc.engine.info)))


class Admin:
    """The service cosyvoice_vllm.v1.Admin. A change is completed even if its client hangs up."""

    async def LoadAdapter(self, request: pb.LoadAdapterRequest, rpc: Rpc) -> pb.LoadAdapterResponse:
        """Load a LoRA adapter from a path on the server."""
        await asyncio.to_thread(rpc.engine.training.load_adapter, request.name, request.path)
        return pb.LoadAdapterResponse()

    async def UnloadAdapter(
        self, request: pb.UnloadAdapterRequest, rpc: Rpc
    ) -> pb.UnloadAdapterResponse:
        """Unload a LoRA adapter."""
        await asyncio.to_thread(rpc.engine.training.unload_adapter, request.name)
        return pb.UnloadAdapterResponse()

    async def ListAdapters(
        self, request: pb.ListAdaptersRequest, rpc: Rpc
    ) -> pb.ListAdaptersResponse:
        """List the loaded adapters."""
        return pb.ListAdaptersResponse(names=rpc.engine.training.adapters())

    async def LoadWeights(self, request: pb.LoadWeightsRequest, rpc: Rpc) -> pb.LoadWeightsResponse:
        """Replace the LM's weights from a path on the server."""
        wait = request.wait_seconds if request.HasField("wait_seconds") else DEFAULT_WAIT_SECONDS
        version = await asyncio.to_thread(rpc.engine.training.load_weights, request.path, wait)
        return pb.LoadWeightsResponse(weights_version=version)


async def _of_many(requests: Requests) -> AsyncIterator[Command]:
    async for request in requests:
        if request.HasField("conversation"):
            raise InvalidRequestError("Only the first message may hold `conversation`.")
        yield _command(request.utterance_id, request)


async def _of_one(first: pb.SynthesizeRequest, requests: Requests) -> AsyncIterator[Command]:
    yield _command("", first)
    async for request in requests:
        if request.WhichOneof("message") in (None, "options", "conversation"):
            raise InvalidRequestError(
                "Every message after the first must hold text, flush, end or cancel. For more "
                "than one utterance, begin with `conversation`."
            )
        if request.utterance_id not in ("", first.utterance_id):
            raise InvalidRequestError("The text names another utterance_id than the options did.")
        yield _command("", request)


def _command(utterance_id: str, request: pb.SynthesizeRequest) -> Command:
    try:
        match request.WhichOneof("message"):
            case None:
                raise InvalidRequestError("The message holds nothing that this server knows.")
            case "options":
                return Command(utterance_id, to_options(request.options))
            case "text":
                return Command(utterance_id, request.text)
            case signal:
                return Command(utterance_id, Signal(signal))
    except InvalidRequestError as error:
        return Command(utterance_id, error)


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
