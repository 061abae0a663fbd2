"""The asyncio gRPC client."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from functools import partial
from typing import Any, Self

import grpc

from cosyvoice_vllm.api.calls import AsyncSpeechStream, Text, Tokens, pieces_of, whole
from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.client import messages
from cosyvoice_vllm.client.channel import BaseClient
from cosyvoice_vllm.client.conversation import AsyncConversation
from cosyvoice_vllm.core.errors import UnavailableError
from cosyvoice_vllm.core.events import Event, Finished
from cosyvoice_vllm.core.info import EngineInfo, VoiceInfo
from cosyvoice_vllm.core.rollout import DEFAULT_WAIT_SECONDS, Rollout
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.records import from_message, to_event


class AsyncClient(BaseClient):
    """`Client` for asyncio. Create it inside the event loop that will use it."""

    _grpc = grpc.aio

    def stream(self, text: Text | AsyncIterable[str], **options: Any) -> AsyncSpeechStream:
        if isinstance(text, str):
            return self._open(self._stub.SynthesizeText, messages.text_request(text, options))
        opening = messages.opening(options)
        failures: list[Exception] = []

        async def requests() -> AsyncIterator[tts_pb2.SynthesizeRequest]:
            yield opening
            try:
                async for piece in pieces_of(text):
                    yield messages.piece(piece)
            except Exception as error:  # gRPC would hide it
                failures.append(error)
                call.cancel()

        call = messages.keep_first_status(self._stub.Synthesize(requests(), **self._arguments))
        return AsyncSpeechStream(self._events(call, failures), call.cancel)

    def conversation(self) -> AsyncConversation:
        start = partial(self._stub.Synthesize, **self._arguments)
        return AsyncConversation(start, self._address)

    def stream_decode(self, tokens: Tokens, **options: Any) -> AsyncSpeechStream:
        return self._open(self._stub.DecodeTokens, messages.decode_request(tokens, options))

    def stream_convert(self, recording: bytes, **options: Any) -> AsyncSpeechStream:
        return self._open(self._stub.ConvertVoice, messages.convert_request(recording, options))

    async def synthesize(self, text: Text | AsyncIterable[str], **options: Any) -> Speech:
        return await self.stream(text, **whole(options)).collect()

    async def decode(self, tokens: Tokens, **options: Any) -> Speech:
        return await self.stream_decode(tokens, **whole(options)).collect()

    async def convert(self, recording: bytes, **options: Any) -> Speech:
        return await self.stream_convert(recording, **whole(options)).collect()

    async def rollout(self, text: str, n: int = 1, **options: Any) -> Rollout:
        request = messages.sample_request(text, n, options)
        return from_message(Rollout, await self._call(self._stub.SampleTokens, request))

    async def score(self, text: str, tokens: Tokens, **options: Any) -> Rollout:
        request = messages.score_request(text, tokens, options)
        return from_message(Rollout, await self._call(self._stub.ScoreTokens, request))

    async def fingerprint(self, text: str, **options: Any) -> str:
        request = messages.text_request(text, options)
        return (await self._call(self._stub.GetFingerprint, request)).digest

    async def adapters(self) -> list[str]:
        response = await self._call(self._admin.ListAdapters, tts_pb2.ListAdaptersRequest())
        return list(response.names)

    async def load_adapter(self, name: str, path: str | os.PathLike[str]) -> None:
        await self._call(self._admin.LoadAdapter, messages.adapter_request(name, path))

    async def unload_adapter(self, name: str) -> None:
        await self._call(self._admin.UnloadAdapter, tts_pb2.UnloadAdapterRequest(name=name))

    async def load_weights(
        self, path: str | os.PathLike[str], *, wait_seconds: float = DEFAULT_WAIT_SECONDS
    ) -> int:
        request = messages.weights_request(path, wait_seconds)
        response = await self._call(self._admin.LoadWeights, request)
        return response.weights_version

    async def voices(self) -> list[VoiceInfo]:
        return messages.voices(await self._call(self._stub.ListVoices, tts_pb2.ListVoicesRequest()))

    async def add_voice(
        self, name: str, clip: bytes, transcript: str = "", *, replace: bool = False
    ) -> VoiceInfo:
        request = tts_pb2.AddVoiceRequest(
            name=name, clip=clip, transcript=transcript, replace=replace
        )
        return from_message(VoiceInfo, await self._call(self._stub.AddVoice, request))

    async def remove_voice(self, name: str) -> None:
        await self._call(self._stub.RemoveVoice, tts_pb2.RemoveVoiceRequest(name=name))

    async def import_voices(self, spk2info: bytes, *, replace: bool = False) -> list[VoiceInfo]:
        request = tts_pb2.ImportVoicesRequest(spk2info=spk2info, replace=replace)
        return messages.voices(await self._call(self._stub.ImportVoices, request))

    async def info(self) -> EngineInfo:
        return from_message(
            EngineInfo, await self._call(self._stub.GetInfo, tts_pb2.GetInfoRequest())
        )

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _call(self, method: Any, request: Any) -> Any:
        with messages.own_errors(self._address):
            return await method(request, **self._arguments)

    def _open(self, method: Any, request: Any) -> AsyncSpeechStream:
        call = method(request, **self._arguments)
        return AsyncSpeechStream(self._events(call), call.cancel)

    async def _events(self, call: Any, failures: Sequence[Exception] = ()) -> AsyncIterator[Event]:
        event = None
        while response := await messages.read(call, self._address):
            if event := to_event(response):
                yield event
        if failures:
            raise failures[0]
        if call.cancelled() and not isinstance(event, Finished):  # as closing the client does
            raise UnavailableError(f"The call to {self._address} has broken off.")
